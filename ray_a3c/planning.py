"""From the settings that the user gave to those that the run has. Nothing here writes or starts anything."""

import sys
from pathlib import Path

from gymnasium.spaces import Box

from ray_a3c.config import Config, default_gradients_per_update, given
from ray_a3c.config_files import is_placeholder, plain_settings, require_saved_kwargs
from ray_a3c.envs.source import EnvSource, resolve_env
from ray_a3c.envs.spaces import Spaces, leaves
from ray_a3c.errors import ConfigError
from ray_a3c.models.blueprint import resolve_model
from ray_a3c.presets import with_preset
from ray_a3c.rl.messages import State
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import run_path, saved_settings
from ray_a3c.runtime.machine import usable_cpus
from ray_a3c.runtime.placement import Capacity

FIXED = (
    "env",
    "env_kwargs",
    "wrappers",
    "frame_size",
    "preset",
    "model",
    "model_kwargs",
    "recurrent",
    "initial_std",
    "warm_start",
    "optimizer",
    "normalize_observations",
    "normalize_rewards",
    "clip_rewards",
    "seed",
)
"""The settings that give a checkpoint its meaning, and that a resume therefore cannot change."""


def continued(config: Config, run_dir: Path) -> Config:
    """The saved run's settings, with those of `config` that may change."""
    saved, changes, spelt = saved_settings(run_dir), given(config), plain_settings(config)
    for key in FIXED:
        if changes.get(key) is None:
            changes.pop(key, None)
        elif spelt[key] != saved[key] and not is_placeholder(saved[key]):
            raise ConfigError(
                f"{key} cannot change in a resume: the run has {saved[key]!r}, not {spelt[key]!r}. "
                "Start a new run, with --warm-start to keep the weights."
            )
    if saved["gradients_per_update"] == default_gradients_per_update(saved["workers"] or 0):
        saved["gradients_per_update"] = None  # it follows the number of workers
    if "workers" in changes:
        saved["min_workers"] = None
    return Config(**{**saved, **changes})


def check_code(config: Config) -> tuple[Config, EnvSource]:
    """Find the env and the model. Atari's preset is known by the id, and says how the env is built."""
    require_saved_kwargs(config, "env_kwargs", "model_kwargs")
    resolve_model(config)
    source = resolve_env(config)
    if preset := config.preset or ("atari" if source.is_atari else None):
        config = with_preset(config, preset)
        source = resolve_env(config)
    return config, source


def this_machine(config: Config) -> Capacity:
    gpus = 0
    if config.device == "cuda" or config.gpus_per_worker:
        import torch

        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Capacity([{"CPU": usable_cpus(), "GPU": gpus}])


def check_mode(config: Config) -> None:
    """Refuse what the mode cannot do."""
    if config.mode in ("hogwild", "allreduce") and config.device == "cuda":
        raise ConfigError(
            f"device is the learner's, and in {config.mode} workers make the updates. Use --gpus-per-worker."
        )
    if config.mode == "hogwild" and config.workers != 0 and sys.platform != "linux":
        raise ConfigError("hogwild shares memory in a way that only Linux offers. Use --mode a3c.")
    workers, count = usable_cpus() if config.workers is None else config.workers, config.gradients_per_update
    if config.mode != "a3c" and count not in (None, workers, default_gradients_per_update(workers)):
        raise ConfigError(
            f"gradients_per_update is a setting of a3c. In {config.mode}, the mode itself says which gradients "
            "make an update. Leave it out."
        )


def resolved(config: Config, spaces: Spaces, run_dir: Path) -> Config:
    """Every setting, now that the env's spaces are known."""
    continuous = any(isinstance(leaf.space, Box) for leaf in leaves(spaces.action, "action"))
    config = with_preset(config, config.preset or ("continuous" if continuous else "classic"))
    count = config.gradients_per_update or default_gradients_per_update(config.workers or 0)
    settled = {"gradients_per_update": count if config.mode == "a3c" else None, "run_dir": run_dir}
    return Config(**{**dict(config), **settled})


def warm_start(config: Config) -> State | None:
    """Another run's weights and statistics, without its books or its optimiser."""
    if config.warm_start is None:
        return None
    saved_settings(config.warm_start)
    return State(Checkpoints(run_path(config.warm_start)).load("last").arrays, {})
