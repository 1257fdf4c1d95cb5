"""The terms of the loss, as pure functions. Every tensor is [N], with a number for each sample."""

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0
"""It keeps the ratio finite in float32."""


def log_ratios(log_probs: Tensor, old_log_probs: Tensor) -> Tensor:
    """log r = log pi(a | s) - log pi_old(a | s)."""
    return (log_probs - old_log_probs).clamp(max=MAX_LOG_RATIO)


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """PPO's objective (Schulman et al. 2017): min(r * A, clip(r, 1 - clip_range, 1 + clip_range) * A).

    At r = 1 its gradient is the plain one of Mnih et al. 2016: A times the gradient of log pi(a | s).
    """
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip_range, 1 + clip_range) * advantages)


def is_clipped(ratios: Tensor, clip_range: float) -> Tensor:
    """1 where the ratio lies outside the clip range, and 0 elsewhere."""
    return (ratios != ratios.clamp(1 - clip_range, 1 + clip_range)).float()


def approx_kl(log_ratios: Tensor) -> Tensor:
    """An estimate of KL(pi_old || pi) that is never negative (Schulman 2020): r - 1 - log r."""
    return log_ratios.exp() - 1 - log_ratios
