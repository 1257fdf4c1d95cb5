"""An Atari game with a `mode` or a `difficulty`, which ALE's vector env cannot set, preprocessed in the same way."""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np

from ray_a3c.errors import ConfigError

_FOR_EMULATOR = ("game", "mode", "difficulty", "full_action_space", "repeat_action_probability")


class AtariVariant(gym.Wrapper):
    def __init__(self, options: dict[str, Any], render_mode: Any = None) -> None:
        options = {"repeat_action_probability": 0.0, "stack_num": 4, "noop_max": 30, **options}
        own = {key: options[key] for key in _FOR_EMULATOR if key in options}
        try:
            super().__init__(ale_py.AtariEnv(**own, obs_type="grayscale", frameskip=1, render_mode=render_mode))
        except RuntimeError as error:
            raise ConfigError(f"{options['game']} has no such mode or difficulty: {error}") from None
        self.metadata = {**self.env.metadata, "render_fps": max(1, 60 // options["frameskip"])}
        self._options = options
        height, width = self.env.observation_space.shape or ()
        self._row_weights = _area_weights(height, options["img_height"])
        self._column_weights = _area_weights(width, options["img_width"]).T
        shape = (options["stack_num"], options["img_height"], options["img_width"])
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._stack = np.zeros(shape, np.uint8)
        self._frames_left = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed)
        actions = [0] * self.np_random.integers(self._options["noop_max"] + 1)
        if self._options["use_fire_reset"] and self.get_wrapper_attr("get_action_meanings")()[1] == "FIRE":
            actions.append(1)
        for action in actions:
            screen, _, _, _, info = self.env.step(action)
        self._frames_left = self._options.get("max_num_frames_per_episode", 108_000)
        self._stack[:] = 0
        return self._push(screen), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        screens = []
        total = 0.0
        for _ in range(self._options["frameskip"]):
            screen, reward, terminated, _, info = self.env.step(action)
            screens.append(screen)
            total += float(reward)
            self._frames_left -= 1
            if terminated or self._frames_left <= 0:
                break
        return self._push(np.max(screens[-2:], axis=0)), total, terminated, self._frames_left <= 0, info

    def _push(self, screen: np.ndarray) -> np.ndarray:
        self._stack[:-1] = self._stack[1:]
        self._stack[-1] = np.rint(self._row_weights @ screen @ self._column_weights)
        return self._stack.copy()


def _area_weights(before: int, after: int) -> np.ndarray:
    """[after, before]: the share of each new pixel that each old one covers."""
    overlaps = np.eye(before, dtype=np.float32).repeat(after, axis=0)
    return overlaps.reshape(after, before, before).mean(axis=1)
