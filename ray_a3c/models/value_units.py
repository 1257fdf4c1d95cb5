"""The scale and offset by which rewards are normalised, and with which values are turned back into the env's units."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ray_a3c.models.statistics import Moments, Statistics

LARGE_OFFSET = 10.0
"""Rewards whose mean is this many times their standard deviation are centred."""
RECOVERY_SAMPLES = 1000
RECOVERY_RATIO = 10.0
"""The scale starts again from the recent returns once so many steps in a row pay this many times less."""


@dataclass(frozen=True)
class ValueUnits:
    """Turns a normalised value into the env's units: `scale * value + offset_return * (1 - elapsed)`.

    `offset_return` is the discounted return of the reward offset over a whole episode. `elapsed` is the share of
    that which the episode's remaining steps no longer pay.
    """

    scale: float = 1.0
    offset_return: float = 0.0

    @staticmethod
    def of(statistics: Statistics, gamma: float) -> "ValueUnits":
        if offset := reward_offset(statistics):
            steps = discounted_steps(horizon(statistics, gamma), gamma)
            return ValueUnits(reward_scale(statistics.centred_returns), offset * float(steps))
        return ValueUnits(reward_scale(statistics.returns))


def reward_scale(returns: Moments | None) -> float:
    """What rewards are divided by: the discounted return's standard deviation, or a tenth of a constant return."""
    if returns is None:
        return 1.0
    return max(float(returns.variance) ** 0.5, 0.1 * abs(float(returns.mean))) or 1.0


def with_recovered_scale(statistics: Statistics) -> Statistics:
    """Forget a huge reward that has not come again, as it would shrink all others to nothing for good.

    Each recovery waits four times as long as the one before, so the scale comes to keep one that does come again.
    """
    recent, sizes = statistics.recent_returns, statistics.recent_sizes
    if recent is None or sizes is None or recent.count < RECOVERY_SAMPLES * 4**statistics.recoveries:
        return statistics
    name = "centred_returns" if reward_offset(statistics) else "returns"
    changes: dict[str, Any] = {"recent_returns": None, "recent_sizes": None}
    recent_scale = max(reward_scale(recent), math.hypot(sizes.mean, sizes.variance**0.5))
    if sizes.mean and RECOVERY_RATIO * recent_scale < reward_scale(vars(statistics)[name]):
        changes |= {name: recent, "recoveries": statistics.recoveries + 1}
    return replace(statistics, **changes)


def reward_offset(statistics: Statistics) -> float:
    """The constant to subtract from every reward. It is 0 once episode lengths vary, as it would change the task."""
    rewards = statistics.first_rewards
    lengths = statistics.episode_lengths
    if rewards is None or not rewards.varies or (lengths and lengths.varies):
        return 0.0
    return float(rewards.mean) if rewards.mean**2 > LARGE_OFFSET**2 * rewards.variance else 0.0


def horizon(statistics: Statistics, gamma: float) -> float:
    """The number of steps that the value of an episode's first observation covers. Values look past a time limit."""
    if not statistics.termination_seen and gamma < 1:
        return math.inf
    return float(statistics.episode_lengths.mean) if statistics.episode_lengths else 0.0


def discounted_steps(steps: np.ndarray | float, gamma: float) -> np.ndarray | float:
    """The discounted return of so many rewards of 1."""
    return steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
