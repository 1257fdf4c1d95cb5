"""Means and variances that can be computed apart and merged exactly (Chan et al. 1979)."""

from dataclasses import dataclass

import numpy as np

OUTLIER_STDS = 20.0
OUTLIER_RANGES = 5.0
"""Of the middle 90% of the samples. For a Gaussian, that is about as far."""


@dataclass(frozen=True)
class Moments:
    count: int
    mean: np.ndarray
    variance: np.ndarray

    @staticmethod
    def of(samples: np.ndarray) -> "Moments":
        """The moments over the first axis, in float64."""
        mean, variance = samples.mean(axis=0, dtype=np.float64), samples.var(axis=0, dtype=np.float64)
        return Moments(len(samples), np.asarray(mean), np.asarray(variance))

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.mean).all() and np.isfinite(self.variance).all())

    @property
    def varies(self) -> bool:
        """Whether the samples differ by more than rounding errors."""
        return bool((self.variance > 1e-18 * self.mean**2).any())

    def at_most(self, count: int) -> "Moments":
        """The same moments, weighted as at most `count` samples."""
        return Moments(min(self.count, count), self.mean, self.variance)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2
        return Moments(count, np.asarray(self.mean + share * gap), np.asarray(variance))


def winsorized(samples: np.ndarray, known: Moments | None) -> np.ndarray:
    """The samples, with outliers clipped. One huge value would otherwise ruin a running variance for good.

    An outlier lies far from both the known mean and the bulk of these samples, so a real change of scale gets in.
    A feature that has never varied has no outliers: it may be a rare flag.
    """
    low, high = np.inf, -np.inf
    if known is not None:
        reach = OUTLIER_STDS * np.sqrt(known.variance)
        low, high = known.mean - reach, known.mean + reach
        if (samples.min(axis=0) >= low).all() and (samples.max(axis=0) <= high).all():
            return samples
    bottom, top = np.quantile(samples.astype(np.float64), [0.05, 0.95], axis=0, method="nearest")
    low = np.minimum(low, bottom - OUTLIER_RANGES * (top - bottom))
    high = np.maximum(high, top + OUTLIER_RANGES * (top - bottom))
    return np.where(low < high, np.clip(samples, low, high), samples)
