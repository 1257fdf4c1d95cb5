"""Advantage estimation."""

import numpy as np


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    valid: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016). All arrays are [T, B]; add `values` to get the critic's targets.

    `next_values` is the value of the observation that each step really led to: at a time limit, the
    episode's final one. A step that is not `valid` has no advantage, and passes none back.
    """
    td_errors = np.where(valid, rewards + gamma * np.where(terminated, 0, next_values) - values, 0)
    discounts = gamma * gae_lambda * (valid & ~terminated & ~truncated)
    advantages = td_errors.copy()
    for time in reversed(range(len(advantages) - 1)):
        advantages[time] += discounts[time] * advantages[time + 1]
    return advantages
