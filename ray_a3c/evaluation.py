"""Scoring a trained policy."""

import contextlib
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from ray_a3c.envs.checks import reset_env, step_env
from ray_a3c.errors import ConfigError
from ray_a3c.loading import ENV_SETTINGS, MODEL_SETTINGS, load_policy, make_env, run_config
from ray_a3c.runs.folder import RunDir, run_path
from ray_a3c.videos import Film, prepare_to_film

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy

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
    video: RunDir | None = None,
    **code: Any,
) -> Evaluation:
    """Play whole episodes, one after another, so that short ones are not favoured. `video` is a folder to film them to.

    This imports the env and the model that the folder names. `env=`, `env_kwargs=`, `wrappers=`, `model=`
    and `model_kwargs=` take the place of the saved ones.
    """
    for name, value, least in (("episodes", episodes, 1), ("max_steps", max_steps, 1), ("seed", seed, 0)):
        if not isinstance(value, int | np.integer) or value < least:
            raise ConfigError(f"{name} should be a whole number, {least} or more, not {value!r}.")
    run_config(run_dir, code, ENV_SETTINGS + MODEL_SETTINGS)
    env_code, model_code = ({key: code[key] for key in keys if key in code} for keys in (ENV_SETTINGS, MODEL_SETTINGS))
    policy = load_policy(run_dir, checkpoint=checkpoint, trust_code=True, seed=seed, **model_code)
    folder = None if video is None else run_path(video)
    if folder:
        prepare_to_film(folder)
    played = []
    with contextlib.closing(make_env(run_dir, render_mode="rgb_array" if folder else None, **env_code)) as env:
        for number, env_seed in enumerate(np.random.default_rng([seed, 1]).integers(2**31, size=episodes).tolist(), 1):
            with contextlib.closing(Film(env, folder / f"episode-{number}.mp4" if folder else None)) as film:
                played.append(_play(policy, env, env_seed, greedy, max_steps, film))
    returns, lengths, ended = map(list, zip(*played, strict=True))
    return Evaluation(returns, fmean(returns), float(np.std(returns)), lengths, capped=ended.count(False))


def _play(
    policy: "Policy", env: gym.Env, seed: int, greedy: bool, max_steps: int, film: Film
) -> tuple[float, int, bool]:
    observation, info = reset_env(env, seed)
    state, score, length, ended = None, 0.0, 0, False
    film.add_frame()
    while not ended and length < max_steps:
        action, state = policy.act(observation, state, greedy, info.get("action_mask"))
        observation, reward, terminated, truncated, info = step_env(env, action)
        score, length, ended = score + float(reward), length + 1, bool(terminated or truncated)
        film.add_frame()
    return score, length, ended
