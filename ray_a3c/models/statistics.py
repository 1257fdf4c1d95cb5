"""The running statistics of one policy's data. Workers measure them on each rollout, and the learner adds them up."""

from dataclasses import dataclass, field, replace
from typing import Any

from ray_a3c.models.moments import Moments

RECENT_SAMPLES = 1024
"""Statistics that change as the policy learns cover about this many of the run's latest samples."""


@dataclass(frozen=True)
class Statistics:
    """A field is None until it has been measured."""

    observations: dict[int, Moments] = field(default_factory=dict)
    """By the index of the observation's leaf."""
    returns: Moments | None = None
    """Of each episode's discounted sum of rewards so far, by which rewards are scaled."""
    centred_returns: Moments | None = None
    """The same, with the reward offset taken out."""
    first_rewards: Moments | None = None
    """Of the rewards up to the first rollout in which they differed. They settle the reward offset."""
    episode_lengths: Moments | None = None
    advantages: Moments | None = None
    """Of recent samples."""
    nonzero_reward_rate: Moments | None = None
    """Its mean is the share of recent steps whose reward is not 0."""
    positive_reward_rate: Moments | None = None
    """Its mean is the share of steps whose reward is above 0. It is measured while the action noise is correlated."""
    termination_seen: bool = False
    reward_variation_seen: bool = False

    def __add__(self, other: "Statistics") -> "Statistics":
        """Merge field by field. Moments that would not be finite are left out."""
        merged: dict[str, Any] = dict(vars(self), observations=dict(self.observations))
        for name, value in vars(other).items():
            if isinstance(value, Moments):
                merged[name] = _sum(merged[name], value)
            elif value is True:
                merged[name] = True
        for index, moments in other.observations.items():
            if total := _sum(self.observations.get(index), moments):
                merged["observations"][index] = total
        return Statistics(**merged)

    def forget_old_samples(self) -> "Statistics":
        """Limit the weight of the statistics that are to follow the recent samples."""
        advantages = self.advantages and self.advantages.at_most(RECENT_SAMPLES)
        rate = self.nonzero_reward_rate and self.nonzero_reward_rate.at_most(RECENT_SAMPLES)
        return replace(self, advantages=advantages, nonzero_reward_rate=rate)


def _sum(known: Moments | None, new: Moments) -> Moments | None:
    total = new if known is None else known + new
    return total if total.is_finite else known
