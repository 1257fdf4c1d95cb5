"""The adapter for ordinary envs: a loop, in which each env fails and is rebuilt alone."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from ray_a3c.envs.checks import info_numbers, reset_env, step_env
from ray_a3c.envs.contract import Envs, Site, Step
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces, assemble


class LoopEnvs(Envs):
    def __init__(self, source: EnvSource, site: Site) -> None:
        super().__init__(source, site)
        self._envs: dict[int, gym.Env] = {}

    def adopt(self, other: "LoopEnvs") -> None:
        """Take over envs that are built already: a simulator can be slow to start."""
        self._envs, other._envs = other._envs, {}
        self.faults += other.faults

    def build(self) -> None:
        for row in range(self.site.count):
            self._retry(row, partial(self._env, row))
        self._set_spaces(Spaces(self._envs[0].observation_space, self._envs[0].action_space))

    def reset(self) -> None:
        for row in range(self.site.count):
            self._retry(row, partial(self._begin_episode, row, seeded=True))

    def step(self, actions: list[np.ndarray]) -> Step:
        count, watch, first_index = self.site.count, self.site.watch, self.site.first.index
        step = Step(np.zeros(count), *np.zeros((4, count), bool))
        ended: dict[int, dict[str, Any]] = {}
        failed: dict[int, Exception] = {}
        for row, parts in enumerate(zip(*actions, strict=True)):
            try:
                watch.begin("step", first_index + row)
                action = assemble(self.spaces.action, parts)
                observation, step.rewards[row], terminated, truncated, info = step_env(self._envs[row], action)
                self._reader.write(self.observations, row, observation)
                if terminated or truncated:
                    step.terminated[row], step.truncated[row], ended[row] = terminated, truncated, info
                else:
                    self._read_mask(row, info.get("action_mask"))
                if self.source.is_atari:
                    lives = info.get("lives", 0)
                    step.terminated[row] |= lives < self._lives[row]
                    self._lives[row] = lives
            except Exception as error:
                failed[row] = error
        watch.end()

        step.valid[:] = True
        for row, failure in {**self._problems(step.rewards), **failed}.items():
            step.rewards[row] = step.valid[row] = step.terminated[row] = step.truncated[row] = False
            step.restarted[row] = True
            ended.pop(row, None)
            self._note_failure(row, failure)
            self._discard(row)
            self._retry(row, partial(self._begin_episode, row, seeded=True))
        self._scores += step.rewards
        self._lengths += step.valid
        for row, info in ended.items():
            if not step.terminated[row]:
                step.finals[row] = [array[row : row + 1].copy() for array in self.observations]
            step.restarted[row] = True
            step.episodes.append(self._finish_episode(row, {} if self.source.is_atari else info_numbers(info)))
            self._retry(row, partial(self._begin_episode, row, seeded=False))
        return step

    def close(self) -> None:
        for row in list(self._envs):
            self._discard(row)

    def _env(self, row: int) -> gym.Env:
        if row not in self._envs:
            context = self._context(row)
            self.site.watch.begin("constructor", context.index)
            self._envs[row] = self.source.make(context)
        return self._envs[row]

    def _begin_episode(self, row: int, seeded: bool) -> None:
        seed = int(self.site.seeds.integers(2**31)) if seeded or row not in self._envs else None
        env = self._env(row)
        try:
            self.site.watch.begin("reset", self.site.first.index + row)
            observation, info = reset_env(env, seed)
            for array, value in zip(self.observations, self._reader.read_one(observation), strict=True):
                array[row] = value[0]
            self._read_mask(row, info.get("action_mask"))
            self._lives[row] = 0
        except Exception:
            self._discard(row)
            raise

    def _discard(self, row: int) -> None:
        self._close_quietly(row, self._envs.pop(row))
