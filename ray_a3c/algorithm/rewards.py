"""The parts of reward normalisation, as pure functions. Arrays are [T, B]: T steps of B envs."""

import numpy as np

from ray_a3c.models.statistics import Moments
from ray_a3c.models.value_units import discounted_steps, reward_scale

OUTLIER_RATIO = 1000.0
"""A reward is an outlier at this many times both the return's scale and its rollout's other rewards."""
CLIPPED_RATIO = 10.0
"""An outlier is clipped to this many times the usual size."""


def clip_outliers(rewards: np.ndarray, returns: Moments | None) -> np.ndarray:
    """Clip rewards so large that they would shrink all others to nothing. With none, `rewards` itself is returned."""
    sizes = np.abs(rewards)
    usual = reward_scale(returns) if returns and (returns.mean or returns.variance) else 0.0
    if sizes.max() <= OUTLIER_RATIO * usual:
        return rewards
    usual = max(usual, float(np.quantile(sizes, 0.95, method="nearest")))
    outliers = sizes > OUTLIER_RATIO * usual
    if not usual or not outliers.any():
        return rewards
    return np.where(outliers, CLIPPED_RATIO * usual * np.sign(rewards), rewards)


def elapsed_share(lengths: np.ndarray, horizon: float, gamma: float) -> np.ndarray:
    """The share of a constant reward's return that is past: 1 - D(horizon - length + 1) / D(horizon).

    `lengths` counts each episode's steps up to and including this one, and D(n) = 1 + gamma + ... + gamma^(n - 1).
    """
    left = discounted_steps(np.maximum(horizon - lengths + 1, 0), gamma)
    return 1 - np.asarray(left) / discounted_steps(horizon, gamma)
