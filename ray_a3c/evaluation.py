"""Scoring a trained policy."""

import contextlib
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from ray_a3c.envs.checks import reset_env, step_env
from ray_a3c.errors import ConfigError
from ray_a3c.loading import ENV_SETTINGS, MODEL_SETTINGS, load_policy, make_env, run_config
from ray_a3c.runs.folder import RunDir

MAX_STEPS = 27_000
"""Half an hour of Atari."""


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    return_mean: float
    return_std: float
    lengths: list[int]
    capped: int
    """How many of the episodes `max_steps` ended."""


def evaluate(
    run_dir: RunDir,
    episodes: int = 10,
    *,
    seed: int = 0,
    greedy: bool = False,
    checkpoint: str = "last",
    max_steps: int = MAX_STEPS,
    **code: Any,
) -> Evaluation:
    """Play whole episodes, one after another, so that short ones are not favoured.

    This imports the env and the model that the folder names. `env=`, `env_kwargs=`, `wrappers=`, `model=`
    and `model_kwargs=` take the place of the saved ones.
    """
    for name, value, least in (("episodes", episodes, 1), ("max_steps", max_steps, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise ConfigError(f"{name} should be a whole number, {least} or more, not {value!r}.")
    run_config(run_dir, code, ENV_SETTINGS + MODEL_SETTINGS)
    env_code, model_code = ({key: code[key] for key in keys if key in code} for keys in (ENV_SETTINGS, MODEL_SETTINGS))
    policy = load_policy(run_dir, checkpoint=checkpoint, trust_code=True, seed=seed, **model_code)
    returns, lengths, capped = [], [], 0
    with contextlib.closing(make_env(run_dir, **env_code)) as env:
        for episode_seed in np.random.default_rng([seed, 1]).integers(2**31, size=episodes).tolist():
            observation, info = reset_env(env, episode_seed)
            state, score, length, ended = None, 0.0, 0, False
            while not ended and length < max_steps:
                action, state = policy.act(observation, state, greedy, info.get("action_mask"))
                observation, reward, terminated, truncated, info = step_env(env, action)
                score, length, ended = score + float(reward), length + 1, terminated or truncated
            returns.append(score)
            lengths.append(length)
            capped += not ended
    return Evaluation(returns, fmean(returns), pstdev(returns), lengths, capped)
