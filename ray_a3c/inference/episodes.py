"""Playing seeded episodes of a policy or a baseline on one env, and scoring them."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ray_a3c.envs.agents import DRAW, LOSS, WIN
from ray_a3c.envs.checks import BadOutput, ObservationReader, info_numbers, reset_env, step_env
from ray_a3c.envs.contract import Episode, agent_return
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.isolation import Isolation, global_generators
from ray_a3c.envs.layers import seed_spaces, time_limit
from ray_a3c.envs.mask_finder import MaskFinder
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError
from ray_a3c.inference.results import Evaluation
from ray_a3c.inference.video import VideoWriter
from ray_a3c.models.saved_policy import AnyPolicy, player_for

ENDLESS_STEPS = 600_000
"""An episode that outlasts this, and the env's own time limit, counts as endless. A year has fewer minutes."""
CAPPED_STEPS = 27_000
"""Where endless episodes are ended: half an hour of Atari."""
_EVALUATION_STREAM = 0xE7A1
"""A spawn key. A list of seeds would not do: trailing zeros are ignored, so it could equal one of training's."""


class Played(NamedTuple):
    episode: Episode
    ended: bool
    """False if `max_steps` ended it."""
    result: float | None = None
    """Against an opponent: `WIN`, `DRAW` or `LOSS`."""


@dataclass
class EpisodePlayer(ABC):
    env: Any
    spaces: Spaces
    policy: AnyPolicy
    opponent: AnyPolicy | None
    isolation: Isolation
    """The one in which the env was built."""
    findings: Findings
    max_steps: float | None
    """With None, only endless episodes are ended."""
    greedy: bool = False
    on_step: Callable[[int], None] = lambda length: None
    """It is told the steps of the episode so far."""

    def evaluate(self, episodes: int, seed: int, env_steps: int | None = None, video: Path | None = None) -> Evaluation:
        """Play whole episodes, one after another, so that short ones are not favoured.

        The Nth episode of a seed starts alike for every policy. `env_steps` only labels the result.
        """
        seeds = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[_EVALUATION_STREAM]))
        self._limit = self.max_steps or max(ENDLESS_STEPS, time_limit(self.env) or 0)
        played = []
        for index in range(episodes):
            env_seed, policy_seed = seeds.integers(2**31 - 2**20, size=2).tolist()  # a vector env adds each row's index
            played.append(self._play_seeded(index, env_seed, policy_seed, video))
            if self.max_steps is None and self._limit > CAPPED_STEPS and not played[-1].ended:
                self._limit = CAPPED_STEPS
                played[-1] = self._play_seeded(index, env_seed, policy_seed, video)
        return self._scored(played, int(seed), env_steps)

    def _play_seeded(self, index: int, env_seed: int, policy_seed: int, video: Path | None) -> Played:
        writer = VideoWriter(self.env, video / f"episode-{index + 1}.mp4" if video else None)
        try:
            with contextlib.closing(writer), global_generators(env_seed):
                return self.play(index, env_seed, policy_seed, writer)
        except BadOutput as error:
            raise ConfigError(f"in episode {index + 1} of the evaluation, {error}.") from None

    @abstractmethod
    def play(self, index: int, env_seed: int, policy_seed: int, writer: VideoWriter) -> Played:
        """Play one episode to its end, or to `max_steps`."""

    def _scored(self, played: list[Played], seed: int, env_steps: int | None) -> Evaluation:
        episodes = [each.episode for each in played]
        names = dict.fromkeys(name for episode in episodes for name in episode.info)
        agents = self.spaces.agents.names if self.spaces.agents else []
        results = Counter(each.result for each in played)
        returns = [episode.return_ for episode in episodes]
        return Evaluation(
            returns=returns,
            return_mean=fmean(returns),
            return_std=float(np.std(returns)),
            lengths=[episode.length for episode in episodes],
            capped=sum(not each.ended for each in played),
            infos={name: [episode.info.get(name) for episode in episodes] for name in names},
            env_steps=env_steps,
            seed=seed,
            agent_returns={agent: mean for agent in agents if (mean := agent_return(episodes, agent)) is not None},
            **({"wins": results[WIN], "draws": results[DRAW], "losses": results[LOSS]} if None not in results else {}),
        )


@dataclass
class SingleAgentPlayer(EpisodePlayer):
    def __post_init__(self) -> None:
        self._reader = ObservationReader(self.env.observation_space)
        self._mask_finder = MaskFinder(self.spaces, self.findings)

    def play(self, index: int, env_seed: int, policy_seed: int, writer: VideoWriter) -> Played:
        env = self.env
        run = self.isolation.run
        player = player_for(self.policy, None, env.action_space, policy_seed, self.greedy)
        run(seed_own_generators, env, env_seed)
        observation, info = run(reset_env, env, env_seed)
        mask_method = self._mask_finder.inspect(env)
        run(writer.add_frame)
        total = 0.0
        length = 0
        ended = False
        while not ended and length < self._limit:
            from_method = mask_method and run(mask_method)
            mask = self._mask_finder.find(info, from_method, self._reader.read_one(observation), 0)
            observation, reward, terminated, truncated, info = run(step_env, env, player(observation, mask))
            if not math.isfinite(reward):
                raise BadOutput("reward is not finite")
            total += float(reward)
            length += 1
            ended = terminated or truncated
            self.on_step(length)
            run(writer.add_frame)
        return Played(Episode(total, length, info_numbers(info, limit=None)), ended)


def seed_own_generators(env: Any, seed: int) -> None:
    """Seed the env's `np_random`, which its `reset` may forget to do, and its spaces."""
    if isinstance(env, gym.Env):
        env.unwrapped.np_random = np.random.default_rng([seed, 2])
    seed_spaces(env, seed)
