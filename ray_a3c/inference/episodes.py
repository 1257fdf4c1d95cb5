"""Playing seeded episodes of a policy or a baseline on one env."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from ray_a3c.envs.checks import BadOutput, ObservationReader, info_numbers, reset_env, step_env
from ray_a3c.envs.isolation import Isolation, global_generators
from ray_a3c.envs.masks import MaskFinder
from ray_a3c.envs.players import Player, new_player
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError
from ray_a3c.inference.results import Evaluation
from ray_a3c.inference.video import VideoWriter

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy

MAX_STEPS = 27_000
"""Half an hour of Atari."""
_EVALUATION_STREAM = 0xE7A1
"""A spawn key. A list of seeds would not do: trailing zeros are ignored, so it could equal one of training's."""
logger = logging.getLogger("ray_a3c")


class _Played(NamedTuple):
    return_: float
    length: int
    ended: bool
    numbers: dict[str, float]


def play_episodes(
    policy: "Policy | Player | Literal['random']",
    env: gym.Env,
    episodes: int,
    *,
    seed: int = 0,
    greedy: bool = False,
    max_steps: int = MAX_STEPS,
    env_steps: int | None = None,
    video: Path | None = None,
    isolation: Isolation | None = None,
    on_step: Callable[[int], None] = lambda length: None,
) -> Evaluation:
    """Play whole episodes, one after another, so that short ones are not favoured.

    The Nth episode of a seed starts alike for every policy. The caller's global generators are left as they were.
    `isolation` is the one in which the env was built, and `env_steps` only labels the result. `on_step` is told the
    steps of the episode so far.
    """
    runner = _EpisodeRunner(env, max_steps, isolation or Isolation(), on_step)
    played = []
    for number, (env_seed, policy_seed) in enumerate(episode_seeds(seed, episodes), start=1):
        writer = VideoWriter(env, video / f"episode-{number}.mp4" if video else None)
        with contextlib.closing(writer), global_generators(env_seed), in_episode(number):
            played.append(runner.play(new_player(policy, env.action_space, policy_seed, greedy), env_seed, writer))
    names = dict.fromkeys(name for episode in played for name in episode.numbers)
    return Evaluation.of(
        returns=[episode.return_ for episode in played],
        lengths=[episode.length for episode in played],
        capped=sum(not episode.ended for episode in played),
        infos={name: [episode.numbers.get(name) for episode in played] for name in names},
        env_steps=env_steps,
        seed=int(seed),
    )


def episode_seeds(seed: int, episodes: int) -> Iterator[list[int]]:
    """For each episode, the env's seed and the policy's."""
    seeds = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_EVALUATION_STREAM]))
    for _ in range(episodes):
        yield seeds.integers(2**31 - 2**20, size=2).tolist()  # a vector env adds each row's index


def seed_own_generators(env: Any, spaces: list[gym.Space], seed: int) -> None:
    """Those that an env's `reset` may forget."""
    own, *others = np.random.default_rng([seed, 1]).integers(2**31, size=1 + len(spaces)).tolist()
    if isinstance(env, gym.Env):
        env.unwrapped.np_random = np.random.default_rng(own)
    for space, space_seed in zip(spaces, others, strict=True):
        space.seed(space_seed)


@contextlib.contextmanager
def in_episode(number: int) -> Iterator[None]:
    try:
        yield
    except BadOutput as error:
        raise ConfigError(f"in episode {number} of the evaluation, {error}.") from None


class _EpisodeRunner:
    def __init__(self, env: gym.Env, max_steps: int, isolation: Isolation, on_step: Callable[[int], None]) -> None:
        self._env = env
        self._max_steps = max_steps
        self._run = isolation.run
        self._on_step = on_step
        self._reader = ObservationReader(env.observation_space)
        self._mask_finder = MaskFinder(Spaces(env.observation_space, env.action_space), functools.cache(logger.warning))

    def play(self, player: Player, env_seed: int, writer: VideoWriter) -> _Played:
        observation, info = self._run(self._reset, env_seed)
        mask_method = self._mask_finder.inspect(self._env)
        self._run(writer.add_frame)
        total = 0.0
        length = 0
        ended = False
        while not ended and length < self._max_steps:
            from_method = mask_method and self._run(mask_method)
            mask = self._mask_finder.find(info, from_method, self._reader.read_one(observation), 0)
            action = player(observation, mask)
            observation, reward, terminated, truncated, info = self._run(step_env, self._env, action)
            if not math.isfinite(reward):
                raise BadOutput("reward is not finite")
            total += float(reward)
            length += 1
            ended = terminated or truncated
            self._on_step(length)
            self._run(writer.add_frame)
        return _Played(total, length, ended, info_numbers(info, limit=None))

    def _reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        seed_own_generators(self._env, [self._env.observation_space, self._env.action_space], seed)
        return reset_env(self._env, seed)
