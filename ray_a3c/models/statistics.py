"""Running statistics. Workers measure them on each rollout, and the learner adds them up."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

RECENT_SAMPLES = 1024
"""Statistics that change as the policy learns cover about this many of the run's latest samples."""
OUTLIER_STDS = 20.0
OUTLIER_RANGES = 5.0
"""Of the middle 90% of the samples. For a Gaussian, that is about as far."""


@dataclass(frozen=True)
class Moments:
    """A mean and a variance that can be computed in parts and merged exactly (Chan et al. 1979)."""

    count: int
    mean: Any
    variance: Any
    """Both are arrays, or for single numbers plain floats, which are many times quicker to add and to send."""
    deviation: Any = None
    """For readings, about the mean absolute deviation. Far below the standard one, it shows that changes are rare."""

    @staticmethod
    def of(samples: np.ndarray) -> "Moments":
        """The moments over the first axis, in float64."""
        mean = samples.sum(axis=0, dtype=np.float64) / len(samples)
        variance = np.square(samples - mean).sum(axis=0) / len(samples)
        return Moments(len(samples), *((mean, variance) if mean.ndim else (float(mean), float(variance))))

    @staticmethod
    def of_readings(samples: np.ndarray) -> "Moments":
        """Measured from the first sample, as the rounding of a sum of time stamps would pass for their changes."""
        changes = np.subtract(samples, samples[0], dtype=np.float64)
        moments = Moments.of(changes)
        mean = moments.mean + samples[0].astype(np.float64)
        return replace(moments, mean=mean, deviation=np.abs(changes - moments.mean).mean(axis=0))

    @property
    def spread(self) -> Any:
        """The standard deviation, or for a reading that rarely changes, such that a change is about 3.

        Among N readings it is at most the root of N, their usual length, or it would saturate the first layer.
        """
        std = np.sqrt(self.variance)
        if self.deviation is None:
            return std
        half_change = self.variance / (self.deviation + 1e-300)  # for a Gaussian, only 1.25 standard deviations
        return np.maximum.reduce([std, 0.6 * half_change, 2 * (half_change - std) / np.size(std) ** 0.5])

    @property
    def is_finite(self) -> bool:
        total = self.mean + self.variance
        return math.isfinite(total) if isinstance(total, float) else bool(np.isfinite(total).all())

    @property
    def varies(self) -> bool:
        """Whether the samples differ by more than rounding errors."""
        return bool(np.any(self.variance > 1e-18 * self.mean * self.mean))

    def at_most(self, count: int) -> "Moments":
        """The same moments, weighted as at most `count` samples."""
        return Moments(min(self.count, count), self.mean, self.variance, self.deviation)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap * gap
        deviation = None
        if self.deviation is not None and other.deviation is not None:
            own, others = np.hypot(self.deviation, share * gap), np.hypot(other.deviation, (1 - share) * gap)
            deviation = (1 - share) * own + share * others
        return Moments(count, self.mean + share * gap, variance, deviation)


def winsorized(samples: np.ndarray, known: Moments | None) -> np.ndarray:
    """The samples, with outliers clipped. One huge value would otherwise ruin a running variance for good.

    An outlier lies far from both the known mean and the bulk of these samples, so a real change of scale gets in.
    A feature that has never varied has no outliers: it may be a rare flag.
    """
    low, high = np.inf, -np.inf
    if known is not None:
        reach = OUTLIER_STDS * known.spread
        low, high = known.mean - reach, known.mean + reach
        if (samples.min(axis=0) >= low).all() and (samples.max(axis=0) <= high).all():
            return samples
    bottom, top = np.quantile(samples.astype(np.float64), [0.05, 0.95], axis=0, method="nearest")
    low = np.minimum(low, bottom - OUTLIER_RANGES * (top - bottom))
    high = np.maximum(high, top + OUTLIER_RANGES * (top - bottom))
    return np.where(high - low > 1e-9 * np.abs(high), np.clip(samples, low, high), samples)


@dataclass(frozen=True)
class Statistics:
    """Those of one policy's data. A field is None until it has been measured."""

    observations: dict[int, Moments] = field(default_factory=dict)
    """By the index of the observation's leaf."""
    returns: Moments | None = None
    """Of each episode's discounted sum of rewards so far, by which rewards are scaled."""
    centred_returns: Moments | None = None
    """The same, with the reward offset taken out."""
    recent_returns: Moments | None = None
    """Of whichever of those two sets the scale, since it was last compared with them."""
    recent_sizes: Moments | None = None
    """Of the same steps' rewards, as whole episodes would sum them. They are not small just because episodes begin."""
    recoveries: int = 0
    """How often the scale has started again from `recent_returns`."""
    first_rewards: Moments | None = None
    """Of the rewards up to the first rollout in which they differed. They settle the reward offset."""
    episode_lengths: Moments | None = None
    advantages: Moments | None = None
    """Of recent samples."""
    nonzero_reward_rate: Moments | None = None
    """Its mean is the share of recent steps whose reward is not negligible beside the scale."""
    informative_reward_rate: Moments | None = None
    """Its mean is the share of steps whose reward is more than a cost of effort. It decides the action noise."""
    termination_seen: bool = False
    reward_variation_seen: bool = False

    def __add__(self, other: "Statistics") -> "Statistics":
        """Merge field by field. Moments that would not be finite are left out."""
        merged: dict[str, Any] = dict(vars(self), observations=dict(self.observations))
        for name, value in vars(other).items():
            if isinstance(value, Moments):
                merged[name] = _sum(merged[name], value)
            elif value is True:
                merged[name] = True
        for index, moments in other.observations.items():
            if total := _sum(self.observations.get(index), moments):
                merged["observations"][index] = total
        return Statistics(**merged)

    def forget_old_samples(self) -> "Statistics":
        """Limit the weight of the statistics that are to follow the recent samples."""
        advantages = self.advantages and self.advantages.at_most(RECENT_SAMPLES)
        rate = self.nonzero_reward_rate and self.nonzero_reward_rate.at_most(RECENT_SAMPLES)
        return replace(self, advantages=advantages, nonzero_reward_rate=rate)


def _sum(known: Moments | None, new: Moments) -> Moments | None:
    total = new if known is None else known + new
    return total if total.is_finite else known
