"""The actor-critic loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ray_a3c.config import Config


@dataclass(frozen=True)
class Targets:
    """What the first pass over a rollout fixes for all passes. All are [N]."""

    advantages: Tensor
    returns: Tensor
    log_probabilities: Tensor
    """Of the actions, under the policy that took them."""
    weights: Tensor
    """1 / (valid samples) for a valid sample, and 0 for the rest."""


def actor_critic_loss(
    log_probabilities: Tensor, entropies: Tensor, values: Tensor, targets: Targets, config: Config
) -> tuple[Tensor, dict[str, float]]:
    """The loss, and its parts as numbers.

    The policy term is PPO's (Schulman et al. 2017). In the first pass the ratio is exactly 1, and its
    gradient is the plain one of Mnih et al. 2016: the advantage times that of the log-probability.
    """
    ratios = (log_probabilities - targets.log_probabilities).clamp(max=20).exp()
    clipped = ratios.clamp(1 - config.clip_range, 1 + config.clip_range)
    policy_loss = -torch.minimum(ratios * targets.advantages, clipped * targets.advantages) @ targets.weights
    value_loss = (values - targets.returns).square() @ targets.weights
    entropy = entropies @ targets.weights
    loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
    clip_fraction = (ratios != clipped).float() @ targets.weights
    return loss, {
        "clip_fraction": clip_fraction.item(),
        "policy_loss": policy_loss.item(),
        "value_loss": value_loss.item(),
        "entropy": entropy.item(),
    }
