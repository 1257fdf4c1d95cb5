"""The adapters for envs that step a whole batch in one call. Such a batch fails and is rebuilt as one."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ray_a3c.envs.checks import info_numbers
from ray_a3c.envs.contract import Envs, Site, Step
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces, assemble


class NativeEnvs(Envs):
    """A Gymnasium vector env, in any of its three ways to reset."""

    def __init__(self, source: EnvSource, site: Site) -> None:
        super().__init__(source, site)
        self._vector: VectorEnv | None = None
        self._resetting = np.zeros(site.count, bool)

    def build(self) -> None:
        vector = self._retry(0, self._built)
        self._autoreset = AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._set_spaces(Spaces(vector.single_observation_space, vector.single_action_space))

    def reset(self) -> None:
        self._retry(0, self._begin_episodes)

    def step(self, actions: list[np.ndarray]) -> Step:
        try:
            return self._step(actions)
        except Exception as error:
            self._note_failure(0, error)
        self.close()
        self.reset()
        nowhere = np.zeros(self.site.count, bool)
        return Step(np.zeros(self.site.count), nowhere, nowhere, valid=nowhere, restarted=~nowhere)

    def close(self) -> None:
        vector, self._vector = self._vector, None
        if vector is not None:
            self._close_quietly(0, vector)

    def _built(self) -> VectorEnv:
        if self._vector is None:
            self.site.watch.begin("constructor", self.site.first.index)
            self._vector = self.source.make_vector(self.site.first, self.site.count)
        return self._vector

    def _begin_episodes(self) -> None:
        self._scores[:] = self._lengths[:] = self._lives[:] = self._resetting[:] = 0
        try:
            vector = self._built()
            self.site.watch.begin("reset", self.site.first.index)
            observations, info = vector.reset(seed=self._seed())
            self._observe(observations, np.zeros(self.site.count))
            self._read_masks(info)
        except Exception:
            self.close()
            raise

    def _step(self, actions: list[np.ndarray]) -> Step:
        vector = self._built()
        self.site.watch.begin("step", self.site.first.index)
        observations, rewards, terminated, truncated, info = vector.step(assemble(self.spaces.action, actions))
        valid = ~self._resetting
        rewards = np.where(valid, rewards, 0.0)
        self._observe(observations, rewards)
        self._scores += rewards
        self._lengths += valid
        ended = np.logical_or(terminated, truncated)
        step = Step(rewards, self._no_reward_follows(terminated, info), truncated, valid, restarted=ended)
        for row in ended.nonzero()[0].tolist():
            if not step.terminated[row]:
                step.finals[row] = self._final_observation(row, info)
            step.episodes.append(self._finish_episode(row, self._final_numbers(row, info)))

        if self._autoreset is AutoresetMode.NEXT_STEP:
            step.restarted, self._resetting = self._resetting, ended
        self._read_masks(info, skip=None if self._autoreset is AutoresetMode.SAME_STEP else ended)
        if self._autoreset is AutoresetMode.DISABLED and step.episodes:
            observations, info = vector.reset(options={"reset_mask": ended})
            self._observe(observations, rewards)
            self._read_masks(info, only=ended)
        self.site.watch.end()
        return step

    def _observe(self, observations: Any, rewards: np.ndarray) -> None:
        self.observations = self._reader.read_batch(observations, self.site.count)
        for problem in self._problems(rewards).values():
            raise problem

    def _read_masks(self, info: dict[str, Any], skip: np.ndarray | None = None, only: np.ndarray | None = None) -> None:
        if self.masks is None and "action_mask" not in info:
            return
        for row in range(self.site.count) if only is None else only.nonzero()[0].tolist():
            unused = skip is not None and skip[row]
            self._read_mask(row, None if unused else _row_of(info, row).get("action_mask"))

    def _seed(self) -> Any:
        return int(self.site.seeds.integers(2**31 - self.site.count))

    def _no_reward_follows(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return terminated

    def _final_observation(self, row: int, info: dict[str, Any]) -> list[np.ndarray]:
        if self._autoreset is AutoresetMode.SAME_STEP:
            return self._reader.read_one(info["final_obs"][row])
        return [array[row : row + 1].copy() for array in self.observations]

    def _final_numbers(self, row: int, info: dict[str, Any]) -> dict[str, float]:
        final = info.get("final_info", {}) if self._autoreset is AutoresetMode.SAME_STEP else info
        return info_numbers(_row_of(final, row)) if final else {}


class AtariEnvs(NativeEnvs):
    """ALE's C++ vector env. A lost life ends the return that is trained on, but not the game."""

    def _seed(self) -> Any:
        return self.site.seeds.integers(2**31, size=self.site.count)

    def _no_reward_follows(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        # After a game that was cut short, `lives` is already the next game's, which may start with fewer.
        same_game = info["episode_frame_number"] >= self._lengths * self.source.frames_per_step
        lost_life = (info["lives"] < self._lives) & same_game
        self._lives = info["lives"]
        return terminated | lost_life


def _row_of(info: dict[str, Any], row: int) -> dict[str, Any]:
    """One env's part of a merged `info`, in which `_key` says which envs gave `key`."""
    return {
        key: _row_of(value, row) if isinstance(value, dict) else value[row]
        for key, value in info.items()
        if isinstance(value, dict | np.ndarray)
        and not str(key).startswith("_")
        and (f"_{key}" not in info or info[f"_{key}"][row])
    }
