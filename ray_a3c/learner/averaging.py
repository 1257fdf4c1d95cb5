"""The sample-weighted mean of gradients, as the learner, a node's aggregator and `allreduce` take it."""

import numpy as np
import torch
from torch import Tensor

from ray_a3c.messages import Gradient
from ray_a3c.models.devices import CPU, host_view


class GradientMean:
    def __init__(self, size: int, parameters: int, device: torch.device = CPU) -> None:
        self.values = torch.zeros(size, dtype=torch.float32, device=device)
        self.touched = np.zeros(parameters, bool)
        self.samples = 0

    def add(self, gradient: Gradient) -> None:
        if not (samples := gradient.samples):
            return
        values = host_view(gradient.values).to(self.values.device)
        if self.samples:
            self.values.lerp_(values, samples / (self.samples + samples))
        else:
            self.values.copy_(values)
        self.samples += samples
        self.touched |= gradient.touched

    def clear(self) -> None:
        self.touched[:] = False
        self.samples = 0

    def to_sum(self) -> Tensor:
        """One flat buffer that can be added to others: the summed gradient, use counts, and the sample count."""
        counts = self.values.new_tensor(np.append(self.touched, self.samples))
        return torch.cat([self.values * self.samples, counts])

    def load_sum(self, total: Tensor) -> None:
        size = len(self.values)
        self.samples = round(total[-1].item())
        self.touched = total[size:-1].cpu().numpy() > 0
        self.values.copy_(total[:size]).div_(max(self.samples, 1))
