"""Action noise that drifts from step to step, early in a run whose steps seldom pay.

Independent noise averages out, so a body with inertia stays where it began. Noise with a memory pushes one way for
a while. It is a first-order autoregressive process, so each step's noise is still standard normal.
"""

import math

import torch
from torch import Tensor

from ray_a3c.algorithm import recipe
from ray_a3c.config import Config
from ray_a3c.models.moments import Statistics
from ray_a3c.models.value_units import RETURN

PAID = "paid"
"""The statistic whose mean is the share of steps with a positive reward. It is measured while the noise may drift."""


def noise_memory(config: Config, known: Statistics) -> float:
    """In steps. It fades to 0, because it biases the gradient: a step's noise then foretells the next one's."""
    if config.recipe == 1 or config.epochs == 1 or config.demonstrations or not config.normalize_rewards:
        return 0.0
    if PAID in known and known[PAID].mean > recipe.SPARSE_SHARE:
        return 0.0
    steps = known[RETURN].count if RETURN in known else 0
    duration = min(recipe.NOISE_MEMORY_STEPS, config.total_steps * 2 / 3)
    return recipe.NOISE_MEMORY * max(0.0, 1 - steps / duration) ** 2


class DriftingNoise:
    def __init__(self, gaussian: Tensor) -> None:
        self._gaussian = gaussian
        self._last: Tensor | None = None

    def __call__(self, noise: Tensor, memory: float) -> Tensor:
        """Correlates the Gaussian columns of [T, B, outputs] along time, going on from the rollout before."""
        if not memory or not self._gaussian.any():
            return noise
        correlation = memory / (1 + memory)
        for fresh in noise:
            if self._last is not None:
                drifted = correlation * self._last + math.sqrt(1 - correlation**2) * fresh
                fresh.copy_(torch.where(self._gaussian, drifted, fresh))
            self._last = fresh
        return noise
