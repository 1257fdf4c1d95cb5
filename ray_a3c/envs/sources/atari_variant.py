"""An Atari game with a `mode`, a `difficulty` or a random frame skip, which ALE's vector env cannot play.

It is preprocessed in the same way. Gymnasium's `AtariPreprocessing` would need OpenCV, whose builds on PyPI
overwrite the one that a user has.
"""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, MaxAndSkipObservation, TimeLimit, TransformObservation

from ray_a3c.errors import ConfigError

_FOR_EMULATOR = ("game", "mode", "difficulty", "full_action_space", "repeat_action_probability")


def make_variant(options: dict[str, Any], render_mode: Any = None) -> gym.Env:
    options = {"repeat_action_probability": 0.0, "stack_num": 4, "noop_max": 30, **options}
    own = {key: options[key] for key in _FOR_EMULATOR if key in options}
    skip = options["frameskip"]
    pooled, own["frameskip"] = (skip, 1) if isinstance(skip, int) else (1, tuple(skip))
    own["obs_type"] = "grayscale" if options.get("grayscale", True) else "rgb"
    try:
        game = ale_py.AtariEnv(**own, render_mode=render_mode)
    except RuntimeError as error:
        raise ConfigError(f"{options['game']} has no such mode or difficulty: {error}") from None
    game.metadata = {**game.metadata, "render_fps": max(1, round(60 / np.mean(skip)))}
    fire = options["use_fire_reset"] and game.get_action_meanings()[1] == "FIRE"
    env: gym.Env = _RandomStart(game, options["noop_max"], fire)
    emulator_skip = 1 if isinstance(skip, int) else (sum(skip) - 1) / 2
    env = TimeLimit(env, max(1, round(options.get("max_num_frames_per_episode", 108_000) / emulator_skip)))
    if pooled > 1:
        env = MaxAndSkipObservation(env, pooled)
    size = options["img_height"], options["img_width"]
    screen_shape = game.observation_space.shape or ()
    rows, columns = map(_area_weights, screen_shape, size)
    space = gym.spaces.Box(0, 255, size + screen_shape[2:], np.uint8)
    env = TransformObservation(env, lambda screen: np.rint(columns @ screen.T @ rows.T).T.astype(np.uint8), space)
    return FrameStackObservation(env, options["stack_num"], padding_type="zero")


class _RandomStart(gym.Wrapper):
    """Each episode begins with up to `noop_max` no-ops, and then with FIRE if that is asked for."""

    def __init__(self, env: gym.Env, noop_max: int, fire: bool) -> None:
        super().__init__(env)
        self._noop_max = noop_max
        self._fire = fire

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed)
        for action in [0] * self.np_random.integers(self._noop_max + 1) + [1] * self._fire:
            screen, _, _, _, info = self.env.step(action)
        return screen, info


def _area_weights(before: int, after: int) -> np.ndarray:
    """[after, before]: the share of each new pixel that each old one covers."""
    overlaps = np.eye(before, dtype=np.float32).repeat(after, axis=0)
    return overlaps.reshape(after, before, before).mean(axis=1)
