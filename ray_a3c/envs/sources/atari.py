"""Atari through ALE's C++ vector env, which skips, pools, resizes and stacks frames itself."""

import re
from collections.abc import Sequence
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import vector_env
from gymnasium.envs.registration import EnvSpec

from ray_a3c.envs.sources.atari_variant import make_variant
from ray_a3c.errors import ConfigError

FRAME_SKIP = 4
_FROM_SPEC = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
_VARIANT = ("mode", "difficulty")
_KIND = ("obs_type", "sound_obs", "continuous")
_USER_KWARGS = (*_FROM_SPEC[1:], "frameskip", "noop_max", "stack_num", "use_fire_reset", *_VARIANT, *_KIND)


class AtariVectorEnv(vector_env.AtariVectorEnv):
    def __init__(self, **options: Any) -> None:
        self.metadata = {}  # ALE writes its autoreset mode here, which would be the dict of every `VectorEnv`
        super().__init__(**options)


def is_atari(spec: EnvSpec, env_kwargs: dict[str, Any]) -> bool:
    """Whether the id gets Atari's preprocessing. One for RAM, sound or continuous actions runs as it is registered."""
    kwargs = spec.kwargs | env_kwargs
    plain = kwargs.get("obs_type") != "ram" and not kwargs.get("sound_obs") and not kwargs.get("continuous")
    return plain and spec.entry_point in ("ale_py.env:AtariEnv", "ale_py:AtariEnv", ale_py.AtariEnv)


def needs_own_emulator(options: dict[str, Any]) -> bool:
    return any(key in options for key in _VARIANT) or not isinstance(options["frameskip"], int)


def mean_frame_skip(skip: int | Sequence[int]) -> int:
    """A pair is a range from which each step draws its frames, and its upper end is left out."""
    return skip if isinstance(skip, int) else round((skip[0] + skip[1] - 1) / 2)


def atari_ids_like(name: str) -> list[str]:
    """The ids of the game that a wrong or retired id was meant to name."""
    game = re.sub(r"^ale/|noframeskip|deterministic|-ram|-v\d+$|[_ ]", "", name.lower())
    return [known for known in gym.registry if known.lower() in (f"{game}noframeskip-v4", f"ale/{game}-v5")]


def emulator_options(spec: EnvSpec, kwargs: dict[str, Any], frame_size: int) -> dict[str, Any]:
    """The vector env's arguments. An id that skips no frames leaves that to the preprocessing."""
    for key in kwargs:
        if key not in _USER_KWARGS:
            raise ConfigError(f"env_kwargs: Atari takes {', '.join(_USER_KWARGS)}, but not '{key}'.")
    from_spec = {key: spec.kwargs[key] for key in (*_FROM_SPEC, *_VARIANT) if spec.kwargs.get(key) is not None}
    skip = spec.kwargs.get("frameskip", FRAME_SKIP)
    if (spec.kwargs | kwargs).get("obs_type") == "rgb":
        from_spec["grayscale"] = False
    if spec.max_episode_steps is not None:  # counted in the id's own steps
        frames = spec.max_episode_steps * mean_frame_skip(skip)
        from_spec["max_num_frames_per_episode"] = min(frames, from_spec.get("max_num_frames_per_episode", frames))
    return {
        **from_spec,
        "img_height": frame_size,
        "img_width": frame_size,
        "frameskip": FRAME_SKIP if skip == 1 else skip,
        "use_fire_reset": False,
        "reward_clipping": False,  # scores stay raw; the worker clips what it trains on
        "episodic_life": False,  # ALE's own would restart the whole game at a lost life
        "num_threads": 1,
        **{key: value for key, value in kwargs.items() if key not in _KIND},
    }


def make_emulators(options: dict[str, Any], count: int) -> AtariVectorEnv:
    return AtariVectorEnv(num_envs=count, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP, **options)


def make_game(options: dict[str, Any], render_mode: str | None) -> gym.Env:
    return (make_variant if needs_own_emulator(options) else AtariGame)(options, render_mode)


class AtariGame(gym.Env):
    """One game as an ordinary env, on the same emulator path as training.

    The vector env cannot render, so a second emulator plays the same seed and actions in colour.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # noqa: RUF012

    def __init__(self, options: dict[str, Any], render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._emulators = [AtariVectorEnv(num_envs=1, **options)]
        if render_mode:
            colour = {"grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
            self._emulators.append(AtariVectorEnv(num_envs=1, **{**options, **colour}))
        self._screen = np.zeros((210, 160, 3), np.uint8)
        self.observation_space = self._emulators[0].single_observation_space
        self.action_space = self._emulators[0].single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = np.array([self.np_random.integers(2**31) if seed is None else seed % 2**31])
        observations, info = self._first([emulator.reset(seed=seeds) for emulator in self._emulators])
        return observations[0], _scalars(info)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(int(action)):  # ALE would hang
            raise ValueError(f"action {action} is outside {self.action_space}")
        actions = np.array([int(action)])
        observations, rewards, terminated, truncated, info = self._first(
            [emulator.step(actions) for emulator in self._emulators]
        )
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _scalars(info)

    def render(self) -> Any:
        return self._screen if self.render_mode else None

    def _first(self, results: list[Any]) -> Any:
        if self.render_mode:
            self._screen = results[1][0][0, 0]
        return results[0]


def _scalars(info: dict[str, np.ndarray]) -> dict[str, Any]:
    return {key: int(info[key][0]) for key in ("lives", "frame_number", "episode_frame_number")}
