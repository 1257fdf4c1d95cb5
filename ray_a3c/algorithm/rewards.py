"""The parts of reward normalisation, as pure functions. Arrays are [T, B]: T steps of B envs."""

import numpy as np

from ray_a3c.models.statistics import Statistics
from ray_a3c.models.value_units import discounted_steps


def reward_sizes(rewards: np.ndarray, lengths: np.ndarray, known: Statistics, gamma: float) -> np.ndarray:
    """What each reward would come to if a whole episode paid it, which compares it with the scale of returns."""
    steps = np.maximum(lengths, known.episode_lengths.mean if known.episode_lengths else 0)
    return np.asarray(np.abs(rewards) * discounted_steps(steps, gamma))


def elapsed_share(lengths: np.ndarray, horizon: float, gamma: float) -> np.ndarray:
    """The share of a constant reward's return that is past: 1 - D(horizon - length + 1) / D(horizon).

    `lengths` counts each episode's steps up to and including this one, and D(n) = 1 + gamma + ... + gamma^(n - 1).
    """
    left = discounted_steps(np.maximum(horizon - lengths + 1, 0), gamma)
    return 1 - np.asarray(left) / discounted_steps(horizon, gamma)
