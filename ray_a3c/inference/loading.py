"""Opening a run folder or a checkpoint file for use: its policy, and its env."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from ray_a3c.config import Config
from ray_a3c.config.files import checked_settings, is_placeholder, require_saved_kwargs
from ray_a3c.config.import_paths import import_path, load_callable
from ray_a3c.config.yaml_io import parse
from ray_a3c.envs.context import EnvContext
from ray_a3c.errors import ConfigError
from ray_a3c.models.saved_policy import SavedPolicy
from ray_a3c.models.spec import NetworkSpec, is_built_in
from ray_a3c.runs.checkpoint_format import PolicyFile
from ray_a3c.runs.checkpoints import Checkpoints, read_checkpoint
from ray_a3c.runs.folder import RunDir, holds_run, run_key, run_path, savers
from ray_a3c.runs.settings import saved_settings

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy

ENV_SETTINGS = ("env", "env_kwargs", "wrappers", "strict_env")
MODEL_SETTINGS = ("model", "model_kwargs")
_CODE = ("env", "wrappers", "model", "opponent")


def load_policy(
    run_dir: RunDir,
    *,
    checkpoint: str | None = None,
    trust_code: bool = False,
    seed: int | None = None,
    agent: str | None = None,
    **code: Any,
) -> "Policy":
    """Load the policy of a run's `last` or `best` checkpoint, or of one checkpoint file. `seed` seeds its sampling.

    The default is `best` where held-out evaluation chose it, and otherwise `last`. A run with several agents needs
    an `agent`. A folder that names a network of the user's own opens only with `trust_code`, which imports it, or
    with `model=` the factory itself.
    """
    run = SavedRun(run_dir, code, MODEL_SETTINGS)
    run.require_trust(trust_code, "model")
    return saved_policy(run.config, run.checkpoint(checkpoint)).policy(agent, seed)


def make_env(run_dir: RunDir, *, render_mode: str | None = None, trust_code: bool = False, **code: Any) -> gym.Env:
    """Build one env as the run's policy saw it, with raw rewards. This imports the env that the folder names.

    `env=` and `wrappers=` take the place of the saved ones, and `env_kwargs=` is laid over the saved ones.
    Code that a lone checkpoint file names needs `trust_code`.
    """
    run = SavedRun(run_dir, code, ENV_SETTINGS)
    run.require_trust(trust_code or not run.is_lone, "env", "wrappers")
    return run.make_env(render_mode)


class SavedRun:
    """A run folder or one of its checkpoint files, with the `allowed` settings that the caller gave in `code`."""

    def __init__(self, path: RunDir, code: dict[str, Any], allowed: tuple[str, ...], is_file: bool = False) -> None:
        for key in code.keys() - allowed:
            raise ConfigError(f"unknown argument '{key}'. Of the settings, only {', '.join(allowed)} can be given.")
        self.folder = run_path(path)
        self.is_lone = False
        """Whether it is a file whose header names other code than any config.yaml beside it, which a user can read."""
        self._path = self.folder
        self._given = set(code)
        self._file: PolicyFile | None = None
        if is_file or (self.folder.suffix == ".safetensors" and not self.folder.is_dir()):
            saved = self._open_file()
        else:
            saved = saved_settings(path)
        self.config = _laid_over(saved, code)
        self.varies_env = bool(code.get("env_kwargs") or "wrappers" in code)

    def require_trust(self, trusted: bool, *keys: str) -> None:
        """Refuse to import the code that the run's files name for these settings."""
        names = _code_names(dict(self.config), [key for key in keys if key not in self._given])
        if names and not trusted:
            raise ConfigError(
                f"{self._path} names code that would run on this machine: {'; '.join(names)}. If you trust that, pass "
                "trust_code=True, or --trust-code. Or pass your own, as model=... or env=..."
            )

    def checkpoint(self, which: str | None) -> PolicyFile:
        if self._file is None:
            if save := savers.get(run_key(self.folder)):
                save()
            return Checkpoints(self.folder).load(which)
        if which not in ("last", None):
            raise ConfigError(f"checkpoint={which!r} chooses a file of a run folder, but the path names a file itself.")
        return self._file

    def make_env(self, render_mode: str | None = None, seed: int = 0) -> gym.Env:
        from ray_a3c.envs.sources.source import resolve_env

        require_saved_kwargs(self.config, "env_kwargs")
        source = resolve_env(self.config)
        return source.make(EnvContext(self.folder, "evaluate", seed=seed % 2**30), render_mode)

    def _open_file(self) -> dict[str, Any]:
        file = self.folder
        if not file.is_file():
            raise ConfigError(f"there is no checkpoint file {file}.")
        self._file = read_checkpoint(file)
        in_run = file.parent.name == "checkpoints" and holds_run(file.parent.parent)
        self.folder = file.parent.parent if in_run else file.parent
        if not (text := self._file.description.settings):
            raise ConfigError(f"{file} does not hold its run's settings. Put it in that run's checkpoints/ folder.")
        saved = dict(Config(**checked_settings(parse(text.encode(), str(file), limited=False))))
        beside = saved_settings(self.folder) if in_run else None
        self.is_lone = beside is None or _code_names(saved, _CODE) != _code_names(beside, _CODE)
        if beside and not self.is_lone:  # the folder has the secrets
            saved |= {key: beside[key] for key in ("env_kwargs", "model_kwargs") if is_placeholder(saved[key])}
        return saved


def saved_policy(config: Config, file: PolicyFile) -> SavedPolicy:
    require_saved_kwargs(config, "model_kwargs")
    spec = NetworkSpec.of(config, file.description.spaces, file.description.architecture)
    return SavedPolicy(spec, file.policy)


def _code_names(settings: dict[str, Any], keys: Iterable[str]) -> list[str]:
    """The settings among `keys` that would import something. An id that is registered already imports nothing new."""
    names = []
    for key in keys:
        for name in settings[key] if key == "wrappers" else [settings[key]]:
            is_ours = (key == "model" and is_built_in(name)) or (key == "env" and ":" not in name) or name == "random"
            names += [f"{key} {name!r}"] if name and not is_ours else []
    return names


def _laid_over(saved: dict[str, Any], code: dict[str, Any]) -> Config:
    """Lay `code` over the saved settings. Kwargs are merged, but another env or model gets only those that it takes."""
    given = Config(**{**saved, **code})
    merged = {}
    for owner, key in (("env", "env_kwargs"), ("model", "model_kwargs")):
        if key in code:
            is_same = import_path(getattr(given, owner)) == saved[owner]
            kept = {name: value for name, value in saved[key].items() if is_same or _takes(given, owner, name)}
            merged[key] = kept | getattr(given, key)
    return given.replace(**merged)


def _takes(config: Config, owner: str, name: str) -> bool:
    from ray_a3c.envs.sources.source import takes_argument

    if owner == "env":
        return takes_argument(config.env, name)
    return name == "width" if is_built_in(config.model) else takes_argument(load_callable(config.model, owner), name)
