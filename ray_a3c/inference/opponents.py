"""What the settings and arguments that name an opponent stand for."""

import os
from typing import Any

from ray_a3c.config.import_paths import NO_PATH, import_path, load_callable
from ray_a3c.envs.agents import listed
from ray_a3c.envs.spaces import Spaces, space_change
from ray_a3c.errors import ConfigError
from ray_a3c.inference.loading import SavedRun, saved_policy
from ray_a3c.models.saved_policy import AnyPolicy, SavedPolicy
from ray_a3c.runs.folder import run_path


def is_run(opponent: Any) -> bool:
    is_text = isinstance(opponent, str) and opponent.lower() != "random" and not opponent.startswith(NO_PATH)
    return isinstance(opponent, os.PathLike) or (is_text and os.path.exists(os.path.expanduser(opponent)))


def load_opponent(opponent: Any, setting: str, trust_code: bool, own_model: Any) -> AnyPolicy | None:
    """Load an opponent. Another run is read here, whole, as the workers' nodes may not see its folder.

    Its model needs `trust_code`, unless that is the `own_model` of the run that it is to play.
    """
    if opponent is None:
        return None
    if is_run(opponent):
        run = SavedRun(run_path(opponent), {}, ())
        run.require_trust(trust_code or run.config.model == import_path(own_model), "model")
        return saved_policy(run.config, run.checkpoint(None))
    if isinstance(opponent, str) and opponent.lower() == "random":
        return "random"
    if callable(opponent) or (isinstance(opponent, str) and (":" in opponent or opponent.startswith(NO_PATH))):
        return load_callable(opponent, setting)
    raise ConfigError(
        f"{setting} should be 'random', a run folder, a checkpoint file or module:function, and {opponent!r} is none."
    )


def check_opponent(opponent: AnyPolicy | None, spaces: Spaces, setting: str) -> None:
    if opponent is None:
        return
    if spaces.agents is None or len(spaces.agents.names) < 2:
        raise ConfigError(f"{setting} needs a PettingZoo env of two agents or more.")
    if isinstance(opponent, SavedPolicy):
        trained = opponent.spec.spaces
        for agent in spaces.agents.names:
            if trained.agents and agent not in trained.agents.names:
                raise ConfigError(f"{setting}: that run has no agent '{agent}', but {listed(trained.agents.names)}.")
            if change := space_change(trained.of(agent) if trained.agents else trained, spaces.of(agent), False):
                raise ConfigError(f"{setting}: that run cannot play agent '{agent}', as {change} in its training.")
