"""The gradient noise scale (McCandlish et al. 2018): the batch size beyond which more samples gain little."""

from statistics import fmean

import torch
from torch import Tensor

from ray_a3c.messages import GradientInfo


class NoiseScale:
    """A gradient of b samples has an expected squared norm of `signal + noise / b`. Two batch sizes give both terms."""

    def __init__(self) -> None:
        self._noise: Tensor | float = 0.0  # they stay on the learner's device, so that no update waits for it
        self._signal: Tensor | float = 0.0

    def add(self, parts: list[GradientInfo], mean: Tensor) -> None:
        """`mean` is the sample-weighted mean of the gradients that `parts` describe."""
        if len(parts) > 1 and all(part.samples and "gradient_norm" in part.metrics for part in parts):
            samples = sum(part.samples for part in parts)
            small = fmean([part.metrics["gradient_norm"] ** 2 for part in parts])
            large = torch.dot(mean, mean)
            noise = (small - large) / (fmean([1 / part.samples for part in parts]) - 1 / samples)
            self._noise += noise
            self._signal += large - noise / samples

    @property
    def samples(self) -> float | None:
        """None until an update has averaged several gradients, and while the signal is too faint to measure."""
        return float(self._noise / self._signal) if self._signal > 0 and self._noise > 0 else None
