"""The adapters for envs that step a whole batch in one call. Such a batch fails and is rebuilt as one."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ray_a3c.envs.checks import BadOutput, info_numbers, read_flags, read_rewards
from ray_a3c.envs.contract import Envs, Step
from ray_a3c.envs.layers import require_distinct
from ray_a3c.envs.spaces import Spaces, assemble
from ray_a3c.envs.vectors import autoreset_mode, info_of, masks_by_row

FINAL_KEYS = frozenset({"final_obs", "final_observation", "terminal_observation"})


class NativeEnvs(Envs):
    """A Gymnasium vector env, in any autoreset mode."""

    def _build(self) -> None:
        vector = self._retry(0, lambda: self._env(0))
        require_distinct([vector])
        self._set_count(int(getattr(vector, "num_envs", self.spec.count)))
        self._autoreset = autoreset_mode(vector, self.findings)
        self._set_spaces(Spaces(vector.single_observation_space, vector.single_action_space))

    def _reset(self) -> None:
        self._retry(0, self._begin_episodes)

    def _step(self, actions: list[np.ndarray]) -> Step:
        try:
            return self._step_vector(actions)
        except Exception as error:
            self._note_failure(0, error)
        self._reset()
        step = Step(np.zeros(self.spec.count), *np.zeros((4, self.spec.count), bool))
        step.restarted[:] = True
        return step

    def _begin_episodes(self) -> None:
        self._returns[:] = self._lengths[:] = self._lives[:] = 0
        self._resetting = np.zeros(self.spec.count, bool)
        vector = self._env(0)
        self.require_spaces(self.spaces, Spaces(vector.single_observation_space, vector.single_action_space))
        self.spec.timer.begin("reset", self.spec.first.index)
        observations, info = vector.reset(seed=self._seed())
        self._observe(observations, np.zeros(self.spec.count))
        self._inspect(0, observations)
        self._read_masks(info)

    def _step_vector(self, actions: list[np.ndarray]) -> Step:
        vector = self._envs[0]
        count = self.spec.count
        self.spec.timer.begin("step", self.spec.first.index)
        observations, rewards, terminated, truncated, info = vector.step(assemble(self.spaces.action, actions))
        terminated = read_flags(terminated, count, "terminated")
        truncated = read_flags(truncated, count, "truncated")
        valid = ~self._resetting
        rewards = np.where(valid, read_rewards(rewards, count), 0.0)
        self._observe(observations, rewards)
        self._returns += rewards
        self._lengths += valid
        ended = terminated | truncated
        step = Step(rewards, self._terminations(terminated, info), truncated, valid, restarted=ended)
        for row in ended.nonzero()[0].tolist():
            own: Any = info_of(info, row, count) if info else {}
            if not step.terminated[row]:
                step.finals[row] = self._final_observation(row, own)
            if self._autoreset is AutoresetMode.SAME_STEP:
                own = own.get("final_info")
            elif not FINAL_KEYS.isdisjoint(own):
                self.findings.refuse(
                    "the vector env gives a final observation in its info, as one does that resets a row within the "
                    f"step that ends it, but its autoreset_mode is {self._autoreset.name}. Declare SAME_STEP."
                )
            step.episodes.append(self._finish_episode(row, info_numbers(own) if own else {}))

        if self._autoreset is AutoresetMode.NEXT_STEP:
            step.restarted, self._resetting = self._resetting, ended
        self._read_masks(info, skip=None if self._autoreset is AutoresetMode.SAME_STEP else ended)
        if self._autoreset is AutoresetMode.DISABLED and step.episodes:
            observations, info = vector.reset(options={"reset_mask": ended.copy()})
            self._observe(observations, rewards)
            self._read_masks(info, only=ended)
        self.spec.timer.end()
        return step

    def _observe(self, observations: Any, rewards: np.ndarray) -> None:
        self.observations = self._reader.read_batch(observations, self.spec.count)
        for problem in self._problems(rewards).values():
            raise problem

    def _read_masks(self, info: Any, skip: np.ndarray | None = None, only: np.ndarray | None = None) -> None:
        method = self._mask_methods[0]
        finder = self._mask_finder
        if not (method or (finder.may_find(info) if isinstance(info, dict) else any(map(finder.may_find, info)))):
            return
        count = self.spec.count
        from_method = masks_by_row(method, count)
        for row in range(count) if only is None else only.nonzero()[0].tolist():
            if skip is not None and skip[row]:
                self._set_mask(row, None)
            else:
                self._set_mask(row, finder.find(info_of(info, row, count), from_method[row], self.observations, row))

    def _seed(self) -> Any:
        return int(self.spec.seeds.integers(2**31 - self.spec.count))

    def _terminations(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return terminated

    def _final_observation(self, row: int, info: dict[str, Any]) -> list[np.ndarray]:
        if self._autoreset is not AutoresetMode.SAME_STEP:
            return [array[row : row + 1].copy() for array in self.observations]
        if info.get("final_obs") is None:
            raise BadOutput("a truncated episode has no final_obs (or terminal_observation) in its info")
        return self._reader.read_one(info["final_obs"])


class AtariEnvs(NativeEnvs):
    """ALE's C++ vector env. A lost life ends the return that is trained on, but not the game."""

    def _seed(self) -> Any:
        return self.spec.seeds.integers(2**31, size=self.spec.count)

    def _terminations(self, terminated: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        # After a game that was cut short, `lives` is already the next game's, which may start with fewer.
        same_game = info["episode_frame_number"] >= self._lengths * self.source.frames_per_step
        lost_life = (info["lives"] < self._lives) & same_game
        self._lives[:] = info["lives"]
        return terminated | lost_life
