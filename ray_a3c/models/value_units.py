"""The critic trains on rewards that are scaled, and at times centred. These are the units of its values."""

import math
from dataclasses import dataclass

import numpy as np

from ray_a3c.models.moments import Moments, Statistics

# The names of the statistics that decide the units.
RETURN = "return"
CENTRED_RETURN = "centred_return"
FIRST_REWARDS = "first_rewards"
LENGTH = "length"
TERMINATED = "terminated"

LARGE_OFFSET = 10.0
"""Rewards whose mean is this many times their standard deviation are centred."""


@dataclass(frozen=True)
class ValueUnits:
    """In the env's units, a value is `scale * value + offset_return * (1 - spent)`.

    `spent` is the share of `offset_return` that the episode's remaining steps no longer pay.
    """

    scale: float = 1.0
    offset_return: float = 0.0

    @staticmethod
    def of(statistics: Statistics, gamma: float) -> "ValueUnits":
        if offset := reward_offset(statistics):
            steps = discounted_steps(horizon(statistics, gamma), gamma)
            return ValueUnits(reward_scale(statistics.get(CENTRED_RETURN)), offset * float(steps))
        return ValueUnits(reward_scale(statistics.get(RETURN)))


def reward_scale(returns: Moments | None) -> float:
    """What rewards are divided by: the discounted return's standard deviation, or a tenth of a constant return."""
    if returns is None:
        return 1.0
    return max(float(returns.variance) ** 0.5, 0.1 * abs(float(returns.mean))) or 1.0


def reward_offset(statistics: Statistics) -> float:
    """What is taken from every reward. A constant changes no policy's rank only while all episodes have one length."""
    rewards, lengths = statistics.get(FIRST_REWARDS), statistics.get(LENGTH)
    if rewards is None or not rewards.varies or (lengths and lengths.varies):
        return 0.0
    return float(rewards.mean) if rewards.mean**2 > LARGE_OFFSET**2 * rewards.variance else 0.0


def horizon(statistics: Statistics, gamma: float) -> float:
    """The steps that the value of a first observation covers, in episodes of one length. It looks past a time limit."""
    if TERMINATED not in statistics and gamma < 1:
        return math.inf
    return float(statistics[LENGTH].mean) if LENGTH in statistics else 0.0


def discounted_steps(steps: np.ndarray | float, gamma: float) -> np.ndarray | float:
    """The discounted return of so many rewards of 1."""
    return steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
