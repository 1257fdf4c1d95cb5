"""Returns and advantages, as pure functions. Arrays are [T, B]: T steps of B envs."""

import numpy as np

from ray_a3c.models.statistics import Moments


def discounted_sums(values: np.ndarray, discounts: np.ndarray, initial: np.ndarray | float = 0.0) -> np.ndarray:
    """Accumulate along the first axis: y[t] = values[t] + discounts[t] * y[t - 1], where y[-1] is `initial`."""
    sums, factors = values.copy(), discounts.astype(values.dtype)
    sums[0] += factors[0] * initial
    reach = 1
    while reach < len(sums):  # each pass doubles the steps that a sum covers, which takes far fewer calls than a loop
        sums[reach:] += factors[reach:] * sums[:-reach]
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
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
    ratios: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016) with V-trace's correction (Espeholt et al. 2018) for steps of an older policy.

        delta[t] = rewards[t] + gamma * next_values[t] - values[t]
        A[t] = delta[t] + gamma * gae_lambda * ratios[t + 1] * A[t + 1]

    `ratios` are min(1, pi / pi_old) of the actions, and the critic's targets are `values + ratios * A`. With ratios of
    1 those are the lambda-returns, and with lambda 1 too the n-step returns.

    `next_values` are those of the observations that the steps led to: at a time limit, the episode's final one.
    Termination makes them 0, and both kinds of end cut the sum. A step that is not `valid` has no advantage.
    """
    td_errors = np.where(valid, rewards + gamma * np.where(terminated, 0, next_values) - values, 0)
    discounts = gamma * gae_lambda * (valid & ~(terminated | truncated))
    discounts[:-1] *= ratios[1:]
    return discounted_sums(td_errors[::-1], discounts[::-1])[::-1].copy()


def standardized(advantages: np.ndarray, moments: Moments, min_std: float) -> np.ndarray:
    """Normalise advantages: (A - mean) / max(std, min_std)."""
    return np.asarray((advantages - moments.mean) / max(moments.variance**0.5, min_std))


def explained_variance(returns: np.ndarray, errors: np.ndarray) -> float | None:
    """1 - Var(errors) / Var(returns), for arrays of any one shape. None if the returns do not vary."""
    variance = returns.var()
    return float(1 - errors.var() / variance) if variance > 0 else None
