"""Statistics for a few noisy scores. Those over seeds follow Agarwal et al. 2021."""

import math

import numpy as np

RESAMPLES = 2000


def student_95(degrees: float) -> float:
    """The two-sided 95% point of Student's t."""
    from scipy.special import stdtrit  # slow to import, and few commands need it

    return float(stdtrit(degrees, 0.975))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean over the last axis without its lowest and highest quarter, each rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def margin(*groups: np.ndarray) -> float | None:
    """Half the 95% interval of a group's interquartile mean, or of the difference between two. A lone score has none.

    The bootstrap's own percentiles are too close together for a few seeds. So this is the bootstrap's standard error
    times Student's t, with Welch's degrees of freedom.
    """
    if min(map(len, groups)) < 2:
        return None
    variances = np.array([_bootstrap_variance(scores) for scores in groups])
    if not variances.sum():
        return 0.0
    shares = variances / variances.sum()
    degrees = 1 / sum(share**2 / (len(scores) - 1) for share, scores in zip(shares, groups, strict=True))
    return student_95(int(degrees + 1e-9)) * math.sqrt(variances.sum())


def chance_of_improvement(scores: np.ndarray, others: np.ndarray) -> float:
    """The chance that a score is above one of the others. A tie counts as half."""
    return float(np.sign(scores[:, None] - others).mean() + 1) / 2


def _bootstrap_variance(scores: np.ndarray) -> float:
    count = len(scores)
    random = np.random.default_rng(0)  # the same scores always give the same interval
    resampled = (np.sort(scores) - scores.min())[random.integers(count, size=(RESAMPLES, count))]
    return float(interquartile_mean(resampled).var()) * count / (count - 1)
