"""The parts of reward normalisation, as pure functions. Arrays are [T, B]: T steps of B envs."""

import numpy as np

from ray_a3c.models.value_units import discounted_steps

NEGLIGIBLE_SHARE = 1 / 30


def is_sizeable(rewards: np.ndarray, lengths: np.ndarray, scale: float, gamma: float) -> np.ndarray:
    """Whether each reward would count beside the returns' `scale`, if all its episode's steps had paid as much."""
    return np.asarray(np.abs(rewards) * discounted_steps(lengths, gamma) > NEGLIGIBLE_SHARE * scale)


def elapsed_share(lengths: np.ndarray, horizon: float, gamma: float) -> np.ndarray:
    """The share of a constant reward's return that is past: 1 - D(horizon - length + 1) / D(horizon).

    `lengths` counts each episode's steps up to and including this one, and D(n) = 1 + gamma + ... + gamma^(n - 1).
    """
    left = discounted_steps(np.maximum(horizon - lengths + 1, 0), gamma)
    return 1 - np.asarray(left) / discounted_steps(horizon, gamma)
