"""One env out of a simulator that exists only in vector form."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ray_a3c.envs.checks import ObservationReader, as_array, read_flags, read_rewards
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.layers import find_method, seed_spaces, time_limit
from ray_a3c.envs.mask_finder import MaskFinder
from ray_a3c.envs.spaces import Spaces, assemble, leaves
from ray_a3c.envs.vectors import EnvPoolVector, autoreset_mode, info_of, masks_by_row


class FirstRow(gym.Env):
    """The first row of a vector env. Other rows, if it must have any, take the same action where it is legal."""

    def __init__(self, vector: VectorEnv, rebuild: Callable[[int], VectorEnv], findings: Findings) -> None:
        self._vector = vector
        self._rebuild = rebuild
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = dict(vector.metadata)
        self._count = vector.num_envs
        self._autoreset = autoreset_mode(vector, findings)
        self.max_episode_steps = time_limit(vector)
        self._reader = ObservationReader(self.observation_space)
        self._mask_finder = MaskFinder(Spaces(self.observation_space, self.action_space), findings)
        self._mask_method: Callable[[], Any] | None = None
        self._masks: list[Any] = [None] * self._count

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and isinstance(self._vector, EnvPoolVector):
            self._vector.close()
            self._vector = self._rebuild(seed % 2**30)
        if seed is not None:
            seed_spaces(self._vector, seed)
        observations, infos = self._vector.reset(seed=seed, **({} if options is None else {"options": options}))
        self._mask_method = self._mask_finder.inspect(self._vector)
        self._read_masks(observations, infos, np.ones(self._count, bool))
        return self._first(observations, infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        others = [self._mask_finder.reader.made_legal(action, mask, self.np_random) for mask in self._masks[1:]]
        batch = [
            np.array([leaf.pick(own) for own in (action, *others)], leaf.space.dtype)
            for leaf in leaves(self.action_space, "action")
        ]
        observations, rewards, terminated, truncated, infos = self._vector.step(assemble(self.action_space, batch))
        reward = float(read_rewards(rewards, self._count)[0])
        terminated = read_flags(terminated, self._count, "terminated")
        truncated = read_flags(truncated, self._count, "truncated")
        ended = terminated | truncated
        same_step = self._autoreset is AutoresetMode.SAME_STEP
        self._read_masks(observations, infos, ~ended | same_step)
        observation, info = self._first(observations, infos)
        if ended[0] and same_step:
            observation = observation if info.get("final_obs") is None else copy.deepcopy(info["final_obs"])
            info = info.get("final_info") or info
        elif self._autoreset is AutoresetMode.DISABLED and ended.any() and not ended[0]:
            observations, infos = self._vector.reset(options={"reset_mask": ended.copy()})
            masks = self._masks
            self._read_masks(observations, infos, ended)
            self._masks = [new if end else old for new, old, end in zip(self._masks, masks, ended, strict=True)]
        return observation, reward, bool(terminated[0]), bool(truncated[0]), info

    def get_wrapper_attr(self, name: str) -> Any:
        """Look up an attribute, also among the vector env's methods, such as one that sets a curriculum's level."""
        return getattr(self, name, None) or find_method(self._vector, name) or getattr(self._vector.unwrapped, name)

    def render(self) -> Any:
        frames = self._vector.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._vector.close()

    def _read_masks(self, observations: Any, infos: Any, rows: np.ndarray) -> None:
        batch = self._reader.read_batch(observations, self._count)
        for problem in self._reader.problems([array[:1] for array in batch]).values():
            raise problem
        self._masks = [None] * self._count
        if self._mask_method or not isinstance(infos, dict) or self._mask_finder.may_find(infos):
            from_method = masks_by_row(self._mask_method, self._count)
            for row in np.flatnonzero(rows).tolist():
                info = info_of(infos, row, self._count)
                self._masks[row] = self._mask_finder.find(info, from_method[row], batch, row)

    def _first(self, observations: Any, infos: Any) -> tuple[Any, dict[str, Any]]:
        parts = [np.array(as_array(leaf.pick(observations))[0], leaf.space.dtype)[()] for leaf in self._reader.leaves]
        mask = {} if self._masks[0] is None else {"action_mask": self._mask_finder.reader.nested(self._masks[0])}
        return assemble(self.observation_space, parts), {**info_of(infos, 0, self._count), **mask}
