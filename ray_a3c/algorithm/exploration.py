"""AR(1) action noise, early in a run with sparse rewards.

Independent noise averages out, so a body with inertia stays where it began: MountainCarContinuous is never solved.
Correlated noise pushes one way for a while, and each step's noise is still standard normal.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ray_a3c.config import Config
from ray_a3c.models.statistics import Statistics

FIRST_CORRELATION_TIME = 20.0
"""In steps."""
FADE_STEPS = 200_000
"""By this many steps of the run, the noise is independent."""
MAX_INFORMATIVE_RATE = 0.05
"""Where more of the steps than this have an informative reward, correlated noise only slows learning."""


def is_informative(rewards: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Whether each reward, [N], is more than a constant and a cost of the effort in its `actions`, [N, A].

    Adding a constant to the rewards, or scaling them, changes nothing.
    """
    rewards, actions = rewards.astype(float) - np.median(rewards), actions.astype(float)
    efforts = [np.linalg.norm(actions, order, axis=1) ** power for order, power in ((1, 0), (1, 1), (2, 1), (2, 2))]
    features = np.stack(efforts, axis=1)
    low, high = np.quantile(rewards, [MAX_INFORMATIVE_RATE, 1 - MAX_INFORMATIVE_RATE], method="nearest")
    usual = (rewards >= low) & (rewards <= high)
    costs = features @ np.linalg.lstsq(features[usual], rewards[usual])[0]
    return np.asarray(np.abs(rewards - costs) > 0.05 * (high - low))


def correlation_time(config: Config, known: Statistics) -> float:
    """The steps for which the noise keeps its direction. It fades to 0, because correlation biases the gradient."""
    if config.epochs == 1 or config.demonstrations or not config.normalize_rewards:
        return 0.0
    if known.informative_reward_rate and known.informative_reward_rate.mean > MAX_INFORMATIVE_RATE:
        return 0.0
    steps = known.returns.count if known.returns else 0
    return FIRST_CORRELATION_TIME * max(0.0, 1 - steps / FADE_STEPS) ** 2


class CorrelatedNoise:
    """x[t] = c * x[t - 1] + sqrt(1 - c^2) * noise[t], with c = time / (1 + time). It goes on across rollouts."""

    def __init__(self, gaussian: Tensor) -> None:
        self._gaussian = gaussian
        self._last: Tensor | None = None

    def __call__(self, noise: Tensor, time: float) -> Tensor:
        """Correlate the Gaussian columns of `noise`, [T, B, outputs], in place."""
        if not time or not self._gaussian.any():
            return noise
        correlation = time / (1 + time)
        for fresh in noise:
            if self._last is not None:
                correlated = correlation * self._last + math.sqrt(1 - correlation**2) * fresh
                fresh.copy_(torch.where(self._gaussian, correlated, fresh))
            self._last = fresh
        return noise
