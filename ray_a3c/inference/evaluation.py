"""Scoring a run's policy, or a baseline on the run's env."""

from typing import Any

import numpy as np

from ray_a3c.config.import_paths import load_callable
from ray_a3c.envs.agents import Player
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.isolation import Isolation, global_generators
from ray_a3c.envs.layers import is_multi_agent
from ray_a3c.envs.spaces import Spaces, require_same_spaces, space_change
from ray_a3c.errors import ConfigError, logger
from ray_a3c.inference.episodes import EpisodePlayer, SingleAgentPlayer
from ray_a3c.inference.loading import ENV_SETTINGS, MODEL_SETTINGS, SavedRun, saved_policy
from ray_a3c.inference.opponents import check_opponent, load_opponent
from ray_a3c.inference.results import Evaluation
from ray_a3c.inference.video import prepare_to_record
from ray_a3c.models.saved_policy import AnyPolicy
from ray_a3c.runs.folder import RunDir, run_path


def evaluate(
    run_dir: RunDir,
    episodes: int = 10,
    *,
    seed: int = 0,
    greedy: bool = False,
    checkpoint: str | None = None,
    max_steps: int | None = None,
    video: RunDir | None = None,
    policy: Player | str | None = None,
    opponent: Player | RunDir | None = None,
    trust_code: bool = False,
    **code: Any,
) -> Evaluation:
    """Score the policy of a run folder or a checkpoint file. `video` is a folder for MP4 files.

    With `policy`, score a baseline on the same seeds instead: "random", or a function of (observation, mask) or
    its import path. This imports the env and the model that the folder names. `env=`, `wrappers=` and `model=` take
    the place of the saved ones, and `env_kwargs=` and `model_kwargs=` are laid over them.

    `opponent` is "random", such a function or another run, and by default the one that the run trained against.

    `checkpoint` is by default `best` where held-out evaluation chose it. Without `max_steps`, episodes are whole, and
    only an endless one is ended, at 27,000 steps. Code that a lone file or an opponent's run names needs `trust_code`.
    """
    for name, value, least in (
        ("episodes", episodes, 1),
        ("max_steps", 1 if max_steps is None else max_steps, 1),
        ("seed", seed, 0),
    ):
        if not isinstance(value, int | np.integer) or value < least:
            raise ConfigError(f"{name} should be a whole number, {least} or more, not {value!r}.")
    run = SavedRun(run_dir, code, ENV_SETTINGS + MODEL_SETTINGS)
    imported = ["env", "wrappers", *["model"] * (policy is None), *["opponent"] * (opponent is None)]
    run.require_trust(trust_code or not run.is_lone, *imported)
    state = run.checkpoint(checkpoint)
    scored = saved_policy(run.config, state) if policy is None else _baseline(policy)
    trusted = trust_code or (opponent is None and run.config.trust_code)
    own_model = run.config.model if policy is None else "auto"
    rival = load_opponent(run.config.opponent if opponent is None else opponent, "opponent", trusted, own_model)
    folder = None if video is None else run_path(video)
    if folder:
        prepare_to_record(folder)
    isolation = Isolation()
    with global_generators(int(seed)):
        env = isolation.run(run.make_env, "rgb_array" if folder else None, int(seed))
        try:
            present = env_spaces(env, run.config.policies)
            if policy is None:
                _check_spaces(state.description.spaces, present, varied=run.varies_env)
            check_opponent(rival, present, "opponent")
            player = player_class(present)(
                env, present, scored, rival, isolation, Findings(run.config.strict_env), max_steps, greedy
            )
            return player.evaluate(episodes, seed, state.policy.env_steps, folder)
        finally:
            isolation.run(env.close)


def env_spaces(env: Any, policies: dict[str, list[str]]) -> Spaces:
    if not is_multi_agent(env):
        return Spaces(env.observation_space, env.action_space)
    from ray_a3c.envs.multi_agent.games import Game

    return Game.of(env, Findings()).spaces(policies)


def player_class(spaces: Spaces) -> type[EpisodePlayer]:
    if spaces.agents is None:
        return SingleAgentPlayer
    from ray_a3c.inference.games import GamePlayer

    return GamePlayer


def _baseline(policy: Any) -> AnyPolicy:
    if not (isinstance(policy, str) or callable(policy)):
        raise ConfigError(f"policy should be 'random', module:function or a function, not a {type(policy).__name__}.")
    return "random" if isinstance(policy, str) and policy.lower() == "random" else load_callable(policy, "policy")


def _check_spaces(trained: Spaces, present: Spaces, varied: bool) -> None:
    """Refuse other spaces. An env that was `varied` on purpose may have other observation bounds, with a warning."""
    require_same_spaces(trained, present, observation_bounds=not varied)
    if change := space_change(trained, present):
        logger.warning("%s in training.", change)
