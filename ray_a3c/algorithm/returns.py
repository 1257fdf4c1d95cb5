"""Returns and advantages, as pure functions. Arrays are [T, B]: T steps of B envs."""

import numpy as np

from ray_a3c.models.statistics import Moments


def discounted_sums(values: np.ndarray, discounts: np.ndarray, initial: np.ndarray | float = 0.0) -> np.ndarray:
    """Accumulate along the first axis: y[t] = values[t] + discounts[t] * y[t - 1], where y[-1] is `initial`."""
    sums = np.empty_like(values)
    previous = initial
    for time, (value, discount) in enumerate(zip(values, discounts, strict=True)):
        sums[time] = value + discount * previous
        previous = sums[time]
    return sums


def sums_so_far(
    values: np.ndarray, valid: np.ndarray, restarted: np.ndarray, gamma: float, initial: np.ndarray
) -> np.ndarray:
    """After each step, the discounted sum of its episode's `values` so far: R[t] = values[t] + gamma * R[t - 1].

    `initial`, [B], holds the sums before the first step. A step that is not `valid` discounts nothing.
    """
    discounts = np.where(valid, gamma, 1.0)
    discounts[1:] *= ~restarted[:-1]
    return discounted_sums(values, discounts, initial)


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
    """GAE (Schulman et al. 2016). Adding `values` gives the lambda-returns, and with lambda 1 the n-step returns.

        delta[t] = rewards[t] + gamma * next_values[t] - values[t]
        A[t] = delta[t] + gamma * gae_lambda * A[t + 1]

    `next_values` are those of the observations that the steps led to: at a time limit, the episode's final one.
    Termination makes them 0, and both kinds of end cut the sum. A step that is not `valid` has no advantage.
    """
    td_errors = np.where(valid, rewards + gamma * np.where(terminated, 0, next_values) - values, 0)
    discounts = gamma * gae_lambda * (valid & ~terminated & ~truncated)
    return discounted_sums(td_errors[::-1], discounts[::-1])[::-1].copy()


def standardized(advantages: np.ndarray, moments: Moments, min_std: float) -> np.ndarray:
    """Normalise advantages: (A - mean) / max(std, min_std)."""
    return np.asarray((advantages - moments.mean) / max(moments.variance**0.5, min_std))


def explained_variance(returns: np.ndarray, errors: np.ndarray) -> float | None:
    """1 - Var(errors) / Var(returns), for arrays of any one shape. None if the returns do not vary."""
    variance = returns.var()
    return float(1 - errors.var() / variance) if variance > 0 else None
