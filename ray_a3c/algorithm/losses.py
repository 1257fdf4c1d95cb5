"""The actor-critic loss."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ray_a3c.algorithm import recipe
from ray_a3c.config import Config


@dataclass(frozen=True)
class Targets:
    """What the epochs on a rollout train towards. Each tensor is [N]."""

    advantages: Tensor
    returns: Tensor
    log_probs: Tensor
    """The actions' log-probabilities under the policy that is clipped around: at first, the one that acted."""
    sample_weights: Tensor
    """1 / (valid samples) for a valid sample, and 0 for the rest."""
    metrics: dict[str, float] = field(default_factory=dict)

    def around(self, log_probs: Tensor) -> "Targets":
        """Clip around a newer policy, and weight each sample by how much likelier it has become (Hilton et al. 2021).

        Clipped around the policy that acted, a rollout would undo what others have taught since.
        """
        importance = (log_probs - self.log_probs).exp().clamp(max=recipe.MAX_IMPORTANCE)
        return replace(self, advantages=importance * self.advantages, log_probs=log_probs)


def actor_critic_loss(
    log_probs: Tensor, entropies: Tensor, values: Tensor, targets: Targets, config: Config
) -> tuple[Tensor, dict[str, float]]:
    """The loss, and its parts as numbers.

    The policy term is PPO's (Schulman et al. 2017). In the first epoch the ratio is exactly 1, and its
    gradient is the plain one of Mnih et al. 2016: the advantage times that of the log-probability.
    """
    log_ratios = (log_probs - targets.log_probs).clamp(max=20)
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - config.clip_range, 1 + config.clip_range)
    policy_loss = -torch.minimum(ratios * targets.advantages, clipped * targets.advantages) @ targets.sample_weights
    value_loss = (values - targets.returns).square() @ targets.sample_weights
    entropy = entropies @ targets.sample_weights
    loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
    clip_fraction = (ratios != clipped).float() @ targets.sample_weights
    return loss, {
        **targets.metrics,
        "clip_fraction": clip_fraction.item(),
        "approx_kl": ((ratios - 1 - log_ratios).detach() @ targets.sample_weights).item(),
        "policy_loss": policy_loss.item(),
        "value_loss": value_loss.item(),
        "entropy": entropy.item(),
    }
