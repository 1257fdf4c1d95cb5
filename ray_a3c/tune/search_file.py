"""The file that `ray-a3c tune` takes. docs/tune.md describes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ray_a3c import planning
from ray_a3c.config import Config, require_setting
from ray_a3c.config_files import checked_settings, named, plain, setting_name
from ray_a3c.documents import Document, read_document
from ray_a3c.errors import ConfigError, did_you_mean, import_extra
from ray_a3c.runs.folder import run_path

Kind = Literal["grid", "choice", "uniform", "log_uniform"]
_WORDS = {"search": ("random", "optuna"), "scheduler": ("none", "asha", "pbt")}
_LEAST = {"samples": 1, "interval_steps": 1, "reduction_factor": 2, "seed": 0}
_NOT_SEARCHED = ("address", "run_dir")
_NOT_MUTATED = (*planning.FIXED, "workers", "cpus_per_worker", "gpus_per_worker", "device", "total_steps")


@dataclass(frozen=True)
class Dimension:
    kind: Kind
    values: list[Any]
    """The candidates, or a range's two ends, as the setting's own type."""


@dataclass(frozen=True)
class Search:
    config: dict[str, Any]
    space: dict[str, Dimension]
    folder: Path
    samples: int = 1
    search: str = "random"
    scheduler: str = "none"
    interval_steps: int = 50_000
    reduction_factor: int = 3
    seed: int = 0

    @property
    def trials(self) -> int:
        count = self.samples
        for dimension in self.space.values():
            count *= len(dimension.values) if dimension.kind == "grid" else 1
        return count

    @property
    def mutable(self) -> list[str]:
        return [key for key in self.space if key not in _NOT_MUTATED]

    def corners(self) -> list[dict[str, Any]]:
        """Settings that between them hold every candidate and every end of a range."""
        first = {**self.config, **{key: dimension.values[0] for key, dimension in self.space.items()}}
        return [{**first, key: value} for key, dimension in self.space.items() for value in dimension.values]


def read_search(path: str | os.PathLike[str]) -> Search:
    top = named(read_document(path))
    known = list(Search.__dataclass_fields__)
    for key in top:
        if key not in known:
            hint = " It belongs under 'config'." if key in Config.model_fields else did_you_mean(key, known)
            raise ConfigError(f"{top.places[key]}: unknown key '{key}'.{hint}")
    for key in ("config", "space"):
        if not isinstance(top.get(key), Document) or not top[key]:
            raise ConfigError(f"{top.places.get(key, path)}: '{key}' should be a mapping of settings.")
    space = named(top["space"])
    search = Search(
        config=plain(checked_settings(top["config"])),
        space={key: _dimension(key, value, space.places[key]) for key, value in space.items()},
        folder=run_path(str(top.spellings.get("folder", top.get("folder") or f"searches/{Path(path).stem}"))),
        **{key: _option(key, top[key], top.places[key]) for key in top.keys() & {*_WORDS, *_LEAST}},
    )
    try:
        _check(search)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return search


def _option(key: str, value: Any, place: str) -> Any:
    if key in _WORDS:
        if (word := str(value).lower()) not in _WORDS[key]:
            raise ConfigError(f"{place}: {key} should be {' or '.join(_WORDS[key])}, not {value!r}.")
        return word
    if type(value) not in (int, float) or value % 1 != 0 or value < _LEAST[key]:
        raise ConfigError(f"{place}: {key} should be a whole number, {_LEAST[key]} or more, not {value!r}.")
    return int(value)


def _dimension(key: str, entry: Any, place: str) -> Dimension:
    try:
        require_setting(key)
        if key in _NOT_SEARCHED:
            raise ConfigError(f"{key} cannot be searched.")
        kinds = {kind.replace("_", ""): kind for kind in get_args(Kind)}
        ((name, values),) = entry.items() if isinstance(entry, dict) and len(entry) == 1 else [("", None)]
        kind = kinds.get(setting_name(name).replace("_", ""))
        if kind is None or not isinstance(values, list) or not values:
            raise ConfigError(
                f"{key} should be one of {', '.join(kinds.values())} with a list, as in {{choice: [1, 2]}}."
            )
        values = [getattr(Config(**{"env": "-", key: plain(value)}), key) for value in values]
        if kind in ("uniform", "log_uniform"):
            if len(values) != 2 or any(type(value) not in (int, float) for value in values) or values[0] >= values[1]:
                raise ConfigError(f"{key}'s {kind} should be two numbers, [low, high], with low below high.")
            if kind == "log_uniform" and values[0] <= 0:
                raise ConfigError(f"{key}'s log_uniform should start above 0.")
        return Dimension(kind, values)
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def _check(search: Search) -> None:
    if search.config.get("run_dir") is not None:
        raise ConfigError("a search has no run_dir. Set 'folder', in which each trial gets its own.")
    if search.search == "optuna":
        if search.scheduler == "pbt" or any(dimension.kind == "grid" for dimension in search.space.values()):
            raise ConfigError("optuna works with neither grid nor pbt. Use choice, or search: random.")
        import_extra("optuna", "optuna")
    if search.scheduler == "pbt" and (search.trials < 2 or not search.mutable):
        raise ConfigError("pbt needs 2 trials or more, and a setting in the space that can change during a run.")
    for settings in search.corners():
        config, _ = planning.check_code(Config(**settings))
        planning.warm_start(config)
