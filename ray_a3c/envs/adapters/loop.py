"""The adapter for ordinary envs: a loop, in which each env fails and is rebuilt alone."""

from functools import partial
from typing import Any

import numpy as np

from ray_a3c.envs.checks import info_numbers, reset_env, step_env
from ray_a3c.envs.contract import Envs, Step
from ray_a3c.envs.layers import require_distinct
from ray_a3c.envs.spaces import Spaces, assemble


class LoopEnvs(Envs):
    def _build(self) -> None:
        envs = [self._retry(row, partial(self._env, row)) for row in range(self.spec.count)]
        require_distinct(envs)
        self._set_spaces(Spaces(envs[0].observation_space, envs[0].action_space))

    def _reset(self) -> None:
        for row in range(self.spec.count):
            self._retry(row, partial(self._begin_episode, row, seeded=True))

    def _step(self, actions: list[np.ndarray]) -> Step:
        count, timer, first_index = self.spec.count, self.spec.timer, self.spec.first.index
        step = Step(np.zeros(count), *np.zeros((4, count), bool))
        ended: dict[int, dict[str, float]] = {}
        failed: dict[int, Exception] = {}
        for row, parts in enumerate(zip(*actions, strict=True)):
            try:
                timer.begin("step", first_index + row)
                action = assemble(self.spaces.action, parts)
                observation, step.rewards[row], terminated, truncated, info = step_env(self._envs[row], action)
                self._reader.write(self.observations, row, observation)
                if terminated or truncated:
                    step.terminated[row] = terminated
                    step.truncated[row] = truncated
                    ended[row] = {} if self.source.is_atari else info_numbers(info)  # now: envs may share the dict
                else:
                    self._read_mask(row, info)
                if self.source.is_atari:
                    lives = info.get("lives", 0)
                    step.terminated[row] |= lives < self._lives[row]
                    self._lives[row] = lives
            except Exception as error:
                failed[row] = error
        timer.end()

        step.valid[:] = True
        for row, failure in {**self._problems(step.rewards), **failed}.items():
            step.rewards[row] = step.valid[row] = step.terminated[row] = step.truncated[row] = False
            step.restarted[row] = True
            ended.pop(row, None)
            self._note_failure(row, failure)
            self._retry(row, partial(self._begin_episode, row, seeded=True))
        self._returns += step.rewards
        self._lengths += step.valid
        for row, numbers in ended.items():
            if not step.terminated[row]:
                step.finals[row] = [array[row : row + 1].copy() for array in self.observations]
            step.restarted[row] = True
            step.episodes.append(self._finish_episode(row, numbers))
            self._retry(row, partial(self._begin_episode, row, seeded=False))
        return step

    def _begin_episode(self, row: int, seeded: bool) -> None:
        seed = int(self.spec.seeds.integers(2**31)) if seeded or row not in self._envs else None
        env = self._env(row)
        if row not in self._mask_methods:  # it is new
            self.require_spaces(self.spaces, Spaces(env.observation_space, env.action_space))
        self.spec.timer.begin("reset", self.spec.first.index + row)
        observation, info = reset_env(env, seed)
        for array, value in zip(self.observations, self._reader.read_one(observation), strict=True):
            array[row] = value[0]
        self._inspect(row, observation)
        self._read_mask(row, info)
        self._lives[row] = 0

    def _read_mask(self, row: int, info: dict[str, Any]) -> None:
        method = self._mask_methods[row]
        if method or self._mask_finder.may_find(info):
            self._set_mask(row, self._mask_finder.find(info, method and method(), self.observations, row))
