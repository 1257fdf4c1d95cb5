"""The learning rule, from the env's rewards to the loss. A worker calls its methods in the order of this file.

    once a rollout:        rewards -> experience
    in the first epoch:    advantages -> targets
    in every epoch:        policy_loss -> loss

No method changes any state. What one measures for the run's statistics is part of its result.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm import losses
from ray_a3c.algorithm.returns import explained_variance, generalized_advantages, standardized, sums_so_far
from ray_a3c.algorithm.rewards import clip_outliers, elapsed_share
from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.config import Config
from ray_a3c.models.statistics import RECENT_SAMPLES, Moments, Statistics
from ray_a3c.models.value_units import ValueUnits, discounted_steps, horizon, reward_offset

MIN_ADVANTAGE_STD = 0.01
"""In units of the normalised rewards. Smaller advantages are noise, which must not be scaled up to unit size."""
MIN_UNREWARDED_STD = 1.0
"""The floor while there are no recent rewards, and the advantages are only the critic's errors.

With 0.1, FrozenLake8x8 fails on half of the seeds.
"""


class EpisodeSums(NamedTuple):
    """Each env's episode so far, [B]. It is carried from one rollout to the next."""

    returns: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class Experience:
    """A rollout with the rewards to train on. Arrays are [T, B]."""

    rollout: Rollout
    rewards: np.ndarray
    statistics: Statistics
    """The run's, with this rollout's rewards counted."""
    episode_sums: EpisodeSums
    measured: Statistics = field(default_factory=Statistics)
    elapsed: np.ndarray | None = None
    """Targets for `Network.elapsed_head`, where rewards are centred and episodes terminate."""
    has_outliers: bool = False


class Predictions(NamedTuple):
    """What the current weights make of a rollout. Tensors are [T * B]."""

    log_probs: Tensor
    entropies: Tensor
    values: Tensor
    elapsed: Tensor | None
    auxiliary_losses: dict[str, Tensor]


@dataclass(frozen=True)
class Targets:
    """What the epochs on a rollout train towards. Tensors are [T * B]."""

    advantages: Tensor
    returns: Tensor
    log_probs: Tensor
    """Under the behaviour policy, around which the ratio is clipped."""
    weights: Tensor
    """1 / (valid samples) for a valid sample and 0 for the rest, so that `x @ weights` is a mean."""
    elapsed: Tensor | None = None
    measured: Statistics = field(default_factory=Statistics)
    explained_variance: float | None = None


class Objective:
    """The default learning rule: an actor-critic loss with GAE and PPO's clipped ratio."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def rewards(self, rollout: Rollout) -> Tensor:
        """The rewards to maximise, [T, B]: the env's own, or with `clip_rewards` their signs."""
        return torch.from_numpy(np.sign(rollout.rewards) if self.config.clip_rewards else rollout.rewards)

    def experience(self, rollout: Rollout, known: Statistics, before: EpisodeSums, may_centre: bool) -> Experience:
        """With `normalize_rewards`, divide the rewards by the standard deviation of the discounted return.

        Outliers are clipped first. A large constant, which would hide the differences between actions, is subtracted
        if the network `may_centre` and all episodes have one length.
        """
        raw = self.rewards(rollout).numpy()
        if not self.config.normalize_rewards:
            return Experience(rollout, raw, known, before)
        gamma = self.config.gamma
        valid = rollout.valid
        rewards = clip_outliers(raw, known.returns)
        returns = sums_so_far(rewards, valid, rollout.restarted, gamma, before.returns)
        lengths = sums_so_far(valid.astype(rewards.dtype), valid, rollout.restarted, 1.0, before.lengths)
        after = EpisodeSums(*(sums[-1] * ~rollout.restarted[-1] for sums in (returns, lengths)))

        # The first rewards that differ settle the offset. A cloned critic has returns already, and keeps its units.
        is_settled = known.first_rewards.varies if known.first_rewards else known.returns is not None
        first_rewards = Moments.of(rewards[valid]) if may_centre and not is_settled else None
        measured = Statistics(returns=Moments.of(returns[valid]), first_rewards=first_rewards)
        # With this rollout counted, the first reward of a sparse task is not divided by nearly zero.
        statistics = known + measured
        elapsed = None
        if offset := reward_offset(statistics):
            centred = returns - offset * discounted_steps(lengths, gamma)
            measured = replace(measured, centred_returns=Moments.of(centred[valid]))
            statistics = known + measured
            if known.termination_seen and (steps := horizon(known, gamma)):
                elapsed = elapsed_share(lengths, steps, gamma)
        normalised = (rewards - offset) / ValueUnits.of(statistics, gamma).scale
        return Experience(rollout, normalised, statistics, after, measured, elapsed, has_outliers=rewards is not raw)

    def advantages(self, experience: Experience, values: np.ndarray, next_values: np.ndarray) -> Tensor:
        """How much better each action was than the critic expected, [T, B], by GAE."""
        return torch.from_numpy(self._gae(experience, values, next_values, self.config.gae_lambda))

    @np.errstate(all="ignore")  # the ledger reports what is not finite
    def targets(
        self, experience: Experience, log_probs: Tensor, values: np.ndarray, next_values: np.ndarray
    ) -> Targets:
        """Compute advantages and lambda-returns. The arguments must come from the weights that acted."""
        config = self.config
        valid = experience.rollout.valid
        critic_lambda = config.gae_lambda if config.critic_lambda is None else config.critic_lambda
        value_errors = self._gae(experience, values, next_values, critic_lambda)
        returns = values + value_errors

        advantages = self.advantages(experience, values, next_values).numpy()
        measured = Statistics()
        if config.normalize_advantages:
            advantages, measured = self._normalised(advantages, experience)
        seen = experience.statistics
        if config.demonstrations is not None and not (seen.termination_seen or seen.reward_variation_seen):
            advantages = np.zeros_like(advantages)  # no action has mattered yet, and critic errors would undo the clone

        def on_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.float32).ravel()).to(log_probs.device)

        return Targets(
            advantages=on_device(advantages),
            returns=on_device(returns),
            log_probs=log_probs.detach(),
            weights=on_device(valid / valid.sum()),
            elapsed=None if experience.elapsed is None else on_device(experience.elapsed),
            measured=measured,
            explained_variance=explained_variance(returns[valid], value_errors[valid]),
        )

    def policy_loss(self, log_probs: Tensor, targets: Targets) -> Tensor:
        """The mean of PPO's clipped loss. In the first epoch, its gradient is the plain policy gradient."""
        ratios = losses.log_ratios(log_probs, targets.log_probs).exp()
        return -losses.clipped_surrogate(ratios, targets.advantages, self.config.clip_range) @ targets.weights

    def loss(self, predictions: Predictions, targets: Targets) -> tuple[Tensor, dict[str, float]]:
        """Return the loss to minimise, and the numbers to report."""
        config = self.config
        policy_loss = self.policy_loss(predictions.log_probs, targets)
        value_loss = (predictions.values - targets.returns).square() @ targets.weights
        entropy = predictions.entropies @ targets.weights
        loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        if predictions.elapsed is not None and targets.elapsed is not None:
            loss = loss + config.value_coef * (predictions.elapsed - targets.elapsed).square() @ targets.weights

        log_ratios = losses.log_ratios(predictions.log_probs.detach(), targets.log_probs)
        terms = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "clip_fraction": losses.is_clipped(log_ratios.exp(), config.clip_range) @ targets.weights,
            "approx_kl": losses.approx_kl(log_ratios) @ targets.weights,
            **predictions.auxiliary_losses,
        }
        metrics = {name: term.item() for name, term in terms.items()}
        if targets.explained_variance is not None:
            metrics["explained_variance"] = targets.explained_variance
        return sum(predictions.auxiliary_losses.values(), loss), metrics

    def _gae(self, experience: Experience, values: np.ndarray, next_values: np.ndarray, decay: float) -> np.ndarray:
        rollout = experience.rollout
        ends = rollout.terminated, rollout.truncated, rollout.valid
        return generalized_advantages(experience.rewards, values, next_values, *ends, self.config.gamma, decay)

    def _normalised(self, advantages: np.ndarray, experience: Experience) -> tuple[np.ndarray, Statistics]:
        """Normalise advantages by the mean and standard deviation of a batch, and return their own statistics too.

        The run's recent advantages fill up a rollout that is smaller than `batch_size`, because the mean of a few
        envs would cancel much of their signal.
        """
        config = self.config
        rollout = experience.rollout
        known = experience.statistics
        own = Moments.of(advantages[rollout.valid])
        missing = round((config.batch_size or 0) * rollout.samples_per_step) - own.count
        moments = known.advantages.at_most(missing) + own if known.advantages and missing > 0 else own

        reward_rate = Moments.of((rollout.rewards[rollout.valid] != 0).astype(float))
        recent_rewards = known.nonzero_reward_rate.mean * RECENT_SAMPLES if known.nonzero_reward_rate else 0
        min_std = MIN_ADVANTAGE_STD if reward_rate.mean or recent_rewards >= 1 else MIN_UNREWARDED_STD
        if not (config.normalize_rewards or config.clip_rewards):
            min_std = 1e-8  # the rewards have no known scale
        return standardized(advantages, moments, min_std), Statistics(advantages=own, nonzero_reward_rate=reward_rate)
