"""Means and variances that can be computed apart and merged exactly (Chan et al. 1979)."""

from dataclasses import dataclass

import numpy as np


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

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share, gap = other.count / count, other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2
        return Moments(count, np.asarray(self.mean + share * gap), np.asarray(variance))


Statistics = dict[str, Moments]
"""By name: `observation.N` for the Nth leaf, and `return` for the discounted return."""
