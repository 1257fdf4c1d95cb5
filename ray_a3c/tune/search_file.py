"""The file that `ray-a3c tune` takes. docs/tune.md describes it."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ray_a3c.config.arguments import decode_arguments
from ray_a3c.config.files import checked_settings, checked_value, setting_name, with_setting_names
from ray_a3c.config.settings import FIXED, RESOURCE, Config, Whole, settings_with
from ray_a3c.config.yaml_io import YamlMapping, read_yaml
from ray_a3c.errors import ConfigError, did_you_mean, import_extra
from ray_a3c.imitation.demonstrations import check_demonstrations
from ray_a3c.runs import migrate
from ray_a3c.runs.folder import run_path
from ray_a3c.runs.scores import Metric, default_metric
from ray_a3c.training import resolve
from ray_a3c.training.warm_start import warm_start
from ray_a3c.tune.trials import nested

SEARCH = "search.json"
_NOT_MUTATED = {*settings_with(FIXED), *settings_with(RESOURCE), "total_steps"}
_WORD = BeforeValidator(lambda value: str(value).lower())


class Dimension(BaseModel):
    kind: Literal["grid", "choice", "uniform", "log_uniform"]
    values: list[Any] = Field(min_length=1)
    """The candidates, or a range's two ends, as the setting's own type."""


class Search(BaseModel):
    """A search file. Each field's description completes the message "KEY should be ..."."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    config: dict[str, Any] = Field(min_length=1, description="a mapping of settings")
    space: dict[str, Dimension] = Field(min_length=1, description="a mapping of settings")
    folder: Path
    samples: Whole = Field(1, ge=1, description="a whole number, 1 or more")
    search: Annotated[Literal["random", "optuna"], _WORD] = Field("random", description="random or optuna")
    scheduler: Annotated[Literal["none", "asha", "pbt"], _WORD] = Field("none", description="none, asha or pbt")
    interval_steps: Whole = Field(50_000, ge=1, description="a whole number, 1 or more")
    reduction_factor: Whole = Field(3, ge=2, description="a whole number, 2 or more")
    seed: Whole = Field(0, ge=0, description="a whole number, 0 or more")
    metric: str | None = Field(None, pattern=r"^-?[^-\s]", description="a column of progress.csv, such as -length_mean")

    @field_validator("config", mode="before")
    @classmethod
    def _settings(cls, config: Any, info: ValidationInfo) -> Any:
        if not isinstance(config, YamlMapping):
            return config
        unchecked = {key: config.pop(key) for key in list(config) if setting_name(key) in (info.context or ())}
        return dict(checked_settings(config)) | {setting_name(key): value for key, value in unchecked.items()}

    @field_validator("space", mode="before")
    @classmethod
    def _dimensions(cls, space: Any, info: ValidationInfo) -> Any:
        if not isinstance(space, YamlMapping):
            return space
        named = YamlMapping()
        for key, entry in space.items():
            setting, dot, argument = str(key).partition(".")  # an argument's name is the user's own, and stays as it is
            named.add(setting_name(setting) + dot + argument, entry, space.locations[key])
        return {key: _dimension(key, entry, named.locations[key], info.context or ()) for key, entry in named.items()}

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.config.get("run_dir") is not None:
            raise ConfigError("a search has no run_dir. Set 'folder', in which each trial gets its own.")
        if self.search == "optuna":
            if self.scheduler == "pbt" or any(dimension.kind == "grid" for dimension in self.space.values()):
                raise ConfigError("optuna works with neither grid nor pbt. Use choice, or search: random.")
            import_extra("optuna", "optuna")
        if self.scheduler == "pbt" and (self.trials < 2 or not self.mutable):
            raise ConfigError("pbt needs 2 trials or more, and a setting in the space that can change during a run.")
        for settings in self.corners():
            config = Config(**nested(settings))
            check_demonstrations(config)
            config, _ = resolve.check_code(warm_start(config)[0])
            resolve.load_opponents(config)
            if self.ranked_by.column.startswith("eval/") and not settings.get("eval_steps"):
                raise ConfigError(f"the metric {self.ranked_by} needs eval_steps in every trial.")
        return self

    @property
    def trials(self) -> int:
        return self.samples * math.prod(len(each.values) for each in self.space.values() if each.kind == "grid")

    @property
    def ranked_by(self) -> Metric:
        return default_metric(self.corners()) if self.metric is None else Metric.parse(self.metric)

    @property
    def is_steered(self) -> bool:
        """Whether the metric decides which trials run, and not only how they are ranked."""
        return self.scheduler != "none" or self.search != "random"

    @property
    def mutable(self) -> list[str]:
        return [key for key in self.space if key in Config.model_fields.keys() - _NOT_MUTATED]

    def corners(self) -> list[dict[str, Any]]:
        """Settings that between them hold every candidate and every end of a range."""
        first = {**self.config, **{key: dimension.values[0] for key, dimension in self.space.items()}}
        return [{**first, key: value} for key, dimension in self.space.items() for value in dimension.values]


def read_search(path: str | os.PathLike[str]) -> Search:
    top = with_setting_names(read_yaml(path), text_keys=["folder"])
    folder = run_path(str(top.get("folder") or f"searches/{Path(path).stem}"))
    try:
        return Search.model_validate({**top, "folder": folder}, context=migrate.dropped_from_search(folder / SEARCH))
    except ValidationError as error:
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")  # it may be the missing one
    cause = first.get("ctx", {}).get("error")
    if not first["loc"]:
        raise ConfigError(f"{path}: {cause}")
    if isinstance(cause, ConfigError):
        raise cause
    key = str(first["loc"][0])
    location = top.locations.get(key, path)
    if key not in Search.model_fields:
        hint = " It belongs under 'config'." if key in Config.model_fields else did_you_mean(key, Search.model_fields)
        raise ConfigError(f"{location}: unknown key '{key}'.{hint}")
    name = repr(key) if key in ("config", "space") else key
    found = f", not {top[key]!r}" if key in top else ""
    raise ConfigError(f"{location}: {name} should be {Search.model_fields[key].description}{found}.")


def _dimension(key: str, entry: Any, location: str, unchecked: Collection[str]) -> Dimension:
    if key in ("address", "run_dir"):
        raise ConfigError(f"{location}: {key} cannot be searched.")
    try:
        ((name, values),) = entry.items()
        kind: Any = setting_name(name).replace("_", "").replace("log", "log_")
        dimension = Dimension(kind=kind, values=values)
    except (AttributeError, ValueError):
        raise ConfigError(
            f"{location}: {key} should be one of grid, choice, uniform, log_uniform with a list, "
            "as in {choice: [1, 2]}."
        ) from None
    if key in unchecked:
        return dimension
    values = [_candidate(key, decode_arguments(value, location), location) for value in dimension.values]
    if kind in ("uniform", "log_uniform"):
        if len(values) != 2 or any(type(value) not in (int, float) for value in values) or values[0] >= values[1]:
            raise ConfigError(f"{location}: {key}'s {kind} should be two numbers, [low, high], with low below high.")
        if kind == "log_uniform" and values[0] <= 0:
            raise ConfigError(f"{location}: {key}'s log_uniform should start above 0.")
        if float in map(type, values):
            values = list(map(float, values))
    return Dimension(kind=kind, values=values)


def _candidate(key: str, value: Any, location: str) -> Any:
    if "." not in key:
        return checked_value(key, value, location)
    try:
        nested({key: value})
    except ConfigError as error:
        raise ConfigError(f"{location}: {error}") from None
    return value
