"""Opening a run folder or a checkpoint file for use: its policy, and its env."""

import inspect
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from ray_a3c.config import Config
from ray_a3c.config.files import checked_settings, is_placeholder, require_saved_kwargs
from ray_a3c.config.import_paths import import_path
from ray_a3c.config.yaml_io import parse
from ray_a3c.envs.context import EnvContext
from ray_a3c.errors import ConfigError, logger
from ray_a3c.models.saved_policy import SavedPolicy
from ray_a3c.models.spec import NetworkSpec, is_built_in, resolve_model
from ray_a3c.runs.checkpoint_format import PolicyFile
from ray_a3c.runs.checkpoints import Checkpoints, read_checkpoint
from ray_a3c.runs.folder import RunDir, holds_run, run_key, run_path, savers
from ray_a3c.runs.settings import saved_settings

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy

ENV_SETTINGS = ("env", "env_kwargs", "wrappers")
MODEL_SETTINGS = ("model", "model_kwargs")


def load_policy(
    run_dir: RunDir,
    *,
    checkpoint: str = "last",
    trust_code: bool = False,
    seed: int | None = None,
    agent: str | None = None,
    **code: Any,
) -> "Policy":
    """Load the policy of a run's `last` or `best` checkpoint, or of one checkpoint file. `seed` seeds its sampling.

    A run with several agents needs an `agent`.
    A folder that names a network of the user's own opens only with `trust_code`, which imports it, or
    with `model=` the factory itself.
    """
    run = SavedRun(run_dir, code, MODEL_SETTINGS)
    if not (is_built_in(run.config.model) or trust_code or "model" in code):
        raise ConfigError(
            f"this run's model is '{run.config.model}', and loading it would run that code. If you trust the folder, "
            "pass trust_code=True. Or pass the factory yourself, as model=..."
        )
    return saved_policy(run.config, run.checkpoint(checkpoint)).policy(agent, seed)


def make_env(run_dir: RunDir, *, render_mode: str | None = None, **code: Any) -> gym.Env:
    """Build one env as the run's policy saw it, with raw rewards. This imports the env that the folder names.

    `env=` and `wrappers=` take the place of the saved ones, and `env_kwargs=` is laid over the saved ones.
    """
    return SavedRun(run_dir, code, ENV_SETTINGS).make_env(render_mode)


class SavedRun:
    """A run folder or one of its checkpoint files, with the `allowed` settings that the caller gave in `code`."""

    def __init__(self, path: RunDir, code: dict[str, Any], allowed: tuple[str, ...]) -> None:
        for key in code.keys() - allowed:
            raise ConfigError(f"unknown argument '{key}'. Of the settings, only {', '.join(allowed)} can be given.")
        self.folder = run_path(path)
        self._file: PolicyFile | None = None
        if self.folder.suffix == ".safetensors" and not self.folder.is_dir():
            saved = self._open_file()
        else:
            saved = saved_settings(path)
        self.config = _laid_over(saved, code)
        self.varies_env = bool(code.get("env_kwargs") or "wrappers" in code)

    def checkpoint(self, which: str) -> PolicyFile:
        if self._file is None:
            if save := savers.get(run_key(self.folder)):
                save()
            return Checkpoints(self.folder).load(which)
        if which != "last":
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
        return dict(Config(**checked_settings(parse(text.encode(), str(file), limited=False))))


def saved_policy(config: Config, file: PolicyFile) -> SavedPolicy:
    require_saved_kwargs(config, "model_kwargs")
    spec = NetworkSpec.of(config, file.description.spaces, file.description.architecture)
    return SavedPolicy(spec, file.policy)


def _laid_over(saved: dict[str, Any], code: dict[str, Any]) -> Config:
    """Lay `code` over the saved settings. Kwargs are merged, unless another env or model cannot take the saved ones."""
    given = Config(**{**saved, **code})
    merged = {}
    for owner, key in (("env", "env_kwargs"), ("model", "model_kwargs")):
        if key in code:
            kwargs = {**saved[key], **getattr(given, key)}
            if import_path(getattr(given, owner)) == saved[owner] or _takes(given.replace(**{key: kwargs}), owner):
                lost = [name for name in kwargs if name not in getattr(given, key) and is_placeholder(kwargs[name])]
                for name in lost:
                    logger.warning("the run's %s[%r] could not be saved, and is left out as it is not given", key, name)
                merged[key] = {name: value for name, value in kwargs.items() if name not in lost}
    return given.replace(**merged)


def _takes(config: Config, owner: str) -> bool:
    from ray_a3c.envs.sources.source import resolve_env

    try:
        if owner == "env":
            resolve_env(config)
        elif callable(factory := resolve_model(config)):
            inspect.signature(factory).bind(None, **config.model_kwargs)
    except (TypeError, ValueError):
        return False
    return True
