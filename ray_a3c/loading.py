"""Opening a run folder for use: its policy, and its env."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym

from ray_a3c.config import Config
from ray_a3c.config_files import require_saved_kwargs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.spaces import Spaces, space_from_json
from ray_a3c.errors import ConfigError
from ray_a3c.models.blueprint import Blueprint, is_built_in
from ray_a3c.rl.messages import State
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import RunDir, run_path, saved_settings

if TYPE_CHECKING:
    from ray_a3c.models.network import Network
    from ray_a3c.models.policy import Policy

ENV_SETTINGS = ("env", "env_kwargs", "wrappers")
MODEL_SETTINGS = ("model", "model_kwargs")


def load_policy(
    run_dir: RunDir,
    *,
    checkpoint: str = "last",
    trust_code: bool = False,
    seed: int | None = None,
    **code: Any,
) -> "Policy":
    """The policy of a run's `last` or `best` checkpoint. `seed` seeds the actions that it samples.

    A folder that names a network of the user's own opens only with `trust_code`, which imports it, or
    with `model=` the factory itself.
    """
    from ray_a3c.models.policy import Policy

    config = run_config(run_dir, code, MODEL_SETTINGS)
    if not (is_built_in(config.model) or trust_code or "model" in code):
        raise ConfigError(
            f"this run's model is '{config.model}', and loading it would run that code. If you trust the folder, "
            "pass trust_code=True. Or pass the factory yourself, as model=..."
        )
    network, spaces, _ = load_network(run_dir, config, checkpoint)
    return Policy(network, spaces, seed)


def make_env(run_dir: RunDir, *, render_mode: str | None = None, **code: Any) -> gym.Env:
    """One env as the run's policy saw it, with raw rewards. This imports the env that the folder names.

    `env=`, `env_kwargs=` and `wrappers=` take the place of the saved ones.
    """
    from ray_a3c.envs.source import resolve_env

    config = run_config(run_dir, code, ENV_SETTINGS)
    require_saved_kwargs(config, "env_kwargs")
    return resolve_env(config).make(EnvContext(run_path(run_dir), "evaluate"), render_mode)


def run_config(run_dir: RunDir, code: dict[str, Any], allowed: tuple[str, ...]) -> Config:
    for key in code.keys() - allowed:
        raise ConfigError(f"unknown argument '{key}'. Of the run's settings, only {', '.join(allowed)} can be given.")
    return Config(**{**saved_settings(run_dir), **code})


def load_network(run_dir: RunDir, config: Config, checkpoint: str) -> tuple["Network", Spaces, State]:
    require_saved_kwargs(config, "model_kwargs")
    state = Checkpoints(run_path(run_dir)).load(checkpoint)
    spaces = Spaces(*(space_from_json(state.record[f"{name}_space"]) for name in ("observation", "action")))

    from ray_a3c.models.network import Network
    from ray_a3c.rl.states import load_policy_arrays

    network = Network.build(Blueprint.of(config, spaces))
    load_policy_arrays(network, state)
    return network.requires_grad_(False), spaces, state
