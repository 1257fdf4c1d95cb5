"""The learning rule, from the env's rewards to the loss. A worker calls its methods in the order of this file.

    once a rollout:        rewards -> experience
    for each gradient:     advantages -> targets -> policy_loss -> loss

No method changes any state. What one measures for the run's statistics is part of its result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm import losses
from ray_a3c.algorithm.returns import explained_variance, generalized_advantages, standardized, sums_so_far
from ray_a3c.algorithm.rewards import elapsed_share, reward_sizes
from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.config import Config
from ray_a3c.models.statistics import RECENT_SAMPLES, Moments, Statistics
from ray_a3c.models.value_units import ValueUnits, discounted_steps, horizon, reward_offset

NEGLIGIBLE_SHARE = 1 / 30
"""Of the scale of returns."""
MIN_UNREWARDED_STD = 1.0
"""Advantages are not scaled up where they are only the critic's errors, as there are no recent rewards, or where they
come from negligible rewards. Either would outweigh the rare reward or penalty that decides the return."""


class EpisodeSums(NamedTuple):
    """Each env's episode so far, [B]. It is carried from one rollout to the next."""

    returns: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class Experience:
    """A rollout, or columns of several, with what does not depend on the weights. Arrays are [T, B]."""

    rollout: Rollout
    rewards: np.ndarray
    """Those to train on, before they are normalised."""
    episode_steps: np.ndarray
    """The length of each step's episode, up to and including it."""


class Measured(NamedTuple):
    """What a new rollout showed."""

    statistics: Statistics
    episode_sums: EpisodeSums


class Estimates(NamedTuple):
    """What advantages are computed from, at the current weights. Arrays are [T, B]."""

    rewards: np.ndarray
    """In the critic's units."""
    values: np.ndarray
    next_values: np.ndarray
    ratios: np.ndarray
    """min(1, pi / pi_old) of each action."""


class Predictions(NamedTuple):
    """What the current weights make of a rollout. Tensors are [T * B]."""

    log_probs: Tensor
    entropies: Tensor
    values: Tensor
    elapsed: Callable[[], Tensor]
    """Few runs need it, so it is computed on demand."""
    auxiliary_losses: dict[str, Tensor]


@dataclass(frozen=True)
class Targets:
    """What one gradient trains towards. Tensors are [T * B]."""

    advantages: Tensor
    returns: Tensor
    log_probs: Tensor
    """Under the behaviour policy, around which the ratio is clipped."""
    weights: Tensor
    """1 / (valid samples) for a valid sample and 0 for the rest, so that `x @ weights` is a mean."""
    elapsed: Tensor | None = None
    measured: Moments | None = None
    """Of the advantages, before they were normalised."""
    explained_variance: float | None = None


class Objective:
    """The default learning rule: an actor-critic loss with V-trace advantages and PPO's clipped ratio."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def rewards(self, rollout: Rollout) -> Tensor:
        """The rewards to maximise, [T, B]: the env's own, or with `clip_rewards` their signs."""
        return torch.from_numpy(np.sign(rollout.rewards) if self.config.clip_rewards else rollout.rewards)

    def experience(
        self, rollout: Rollout, known: Statistics, before: EpisodeSums, may_centre: bool
    ) -> tuple[Experience, Measured]:
        """With `normalize_rewards`, measure the discounted returns by which rewards are scaled.

        A large constant, which would hide the differences between actions, is subtracted if the network `may_centre`
        and all episodes have one length.
        """
        rewards = self.rewards(rollout).numpy()
        gamma = self.config.gamma
        valid = rollout.valid
        lengths = sums_so_far(valid.astype(float), valid, rollout.restarted, 1.0, before.lengths)
        experience = Experience(rollout, rewards, lengths)
        rewarded = Moments.of(self._is_sizeable(experience, known)[valid].astype(float))
        if not self.config.normalize_rewards:
            return experience, Measured(Statistics(nonzero_reward_rate=rewarded), before)
        returns = sums_so_far(rewards.astype(float), valid, rollout.restarted, gamma, before.returns)
        after = EpisodeSums(*(sums[-1] * ~rollout.restarted[-1] for sums in (returns, lengths)))

        # The first rewards that differ settle the offset. A cloned critic has returns already, and keeps its units.
        is_settled = known.first_rewards.varies if known.first_rewards else known.returns is not None
        first_rewards = Moments.of(rewards[valid]) if may_centre and not is_settled else None
        measured = Statistics(
            returns=Moments.of(returns[valid]), first_rewards=first_rewards, nonzero_reward_rate=rewarded
        )
        if first_rewards is not None:
            known += measured
        if offset := reward_offset(known):
            centred = returns - offset * discounted_steps(lengths, gamma)
            measured = replace(measured, centred_returns=Moments.of(centred[valid]))
        sizes = Moments.of(reward_sizes(rewards - offset, lengths, known, gamma)[valid])
        measured = replace(measured, recent_returns=measured.centred_returns or measured.returns, recent_sizes=sizes)
        return experience, Measured(measured, after)

    def advantages(self, rollout: Rollout, estimates: Estimates) -> Tensor:
        """How much better each action was than the critic expected, [T, B]."""
        return torch.from_numpy(self._gae(rollout, estimates, self.config.gae_lambda))

    @np.errstate(all="ignore")  # the ledger reports what is not finite
    def targets(
        self, experience: Experience, known: Statistics, log_probs: Tensor, values: np.ndarray, next_values: np.ndarray
    ) -> Targets:
        """Compute advantages and the critic's targets afresh, from the current weights' predictions."""
        config, rollout = self.config, experience.rollout
        valid = rollout.valid
        log_ratios = log_probs.detach().cpu().numpy().reshape(valid.shape) - rollout.log_probs
        ratios = np.exp(np.minimum(log_ratios, 0))
        rewards, elapsed = self._in_critics_units(experience, known)
        estimates = Estimates(rewards, values, next_values, ratios)
        critic_lambda = config.gae_lambda if config.critic_lambda is None else config.critic_lambda
        value_errors = self._gae(rollout, estimates, critic_lambda) * ratios
        returns = values + value_errors

        advantages = self.advantages(rollout, estimates).numpy()
        measured = None
        if config.normalize_advantages:
            measured = Moments.of(advantages[valid])
            advantages = self._normalised(advantages, measured, experience, known)
        if config.demonstrations is not None and not (known.termination_seen or known.reward_variation_seen):
            advantages = np.zeros_like(advantages)  # no action has mattered yet, and critic errors would undo the clone

        def on_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.float32).ravel()).to(log_probs.device)

        return Targets(
            advantages=on_device(advantages),
            returns=on_device(returns),
            log_probs=on_device(rollout.log_probs),
            weights=on_device(valid / valid.sum()),
            elapsed=None if elapsed is None else on_device(elapsed),
            measured=measured,
            explained_variance=explained_variance(returns[valid], value_errors[valid]),
        )

    def policy_loss(self, log_probs: Tensor, targets: Targets) -> Tensor:
        """The mean of PPO's clipped loss. At the weights that acted, its gradient is the plain policy gradient."""
        ratios = losses.log_ratios(log_probs, targets.log_probs).exp()
        return -losses.clipped_surrogate(ratios, targets.advantages, self.config.clip_range) @ targets.weights

    def loss(self, predictions: Predictions, targets: Targets) -> tuple[Tensor, dict[str, float]]:
        """Return the loss to minimise, and the numbers to report."""
        config = self.config
        policy_loss = self.policy_loss(predictions.log_probs, targets)
        value_loss = (predictions.values - targets.returns).square() @ targets.weights
        entropy = predictions.entropies @ targets.weights
        loss = policy_loss + config.value_coef * value_loss - config.entropy_coef * entropy
        if targets.elapsed is not None:
            loss = loss + config.value_coef * (predictions.elapsed() - targets.elapsed).square() @ targets.weights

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

    def _gae(self, rollout: Rollout, estimates: Estimates, decay: float) -> np.ndarray:
        rewards, values, next_values, ratios = estimates
        ends = rollout.terminated, rollout.truncated, rollout.valid
        return generalized_advantages(rewards, values, next_values, *ends, ratios, self.config.gamma, decay)

    def _in_critics_units(self, experience: Experience, known: Statistics) -> tuple[np.ndarray, np.ndarray | None]:
        """The normalised rewards, and where they are centred and episodes terminate, targets for `elapsed_head`."""
        if not self.config.normalize_rewards:
            return experience.rewards, None
        gamma, offset, elapsed = self.config.gamma, reward_offset(known), None
        if offset and known.termination_seen and (steps := horizon(known, gamma)):
            elapsed = elapsed_share(experience.episode_steps, steps, gamma)
        return (experience.rewards - offset) / ValueUnits.of(known, gamma).scale, elapsed

    def _normalised(
        self, advantages: np.ndarray, own: Moments, experience: Experience, known: Statistics
    ) -> np.ndarray:
        """Normalise advantages by the mean and standard deviation of a batch.

        The run's recent advantages fill up a gradient that has fewer samples, because the mean of a few envs would
        cancel much of their signal.
        """
        config = self.config
        missing = min(config.batch_size or 0, RECENT_SAMPLES) - own.count
        moments = known.advantages.at_most(missing) + own if known.advantages and missing > 0 else own
        recent_rewards = known.nonzero_reward_rate.mean * RECENT_SAMPLES if known.nonzero_reward_rate else 0
        has_scale = config.normalize_rewards or config.clip_rewards
        may_mislead = recent_rewards < 1 or experience.rewards.any()
        unrewarded = has_scale and may_mislead and not self._is_sizeable(experience, known).any()
        return standardized(advantages, moments, MIN_UNREWARDED_STD if unrewarded else 1e-8)

    def _is_sizeable(self, experience: Experience, known: Statistics) -> np.ndarray:
        gamma = self.config.gamma
        scale = ValueUnits.of(known, gamma).scale if self.config.normalize_rewards and known.returns else 0.0
        return reward_sizes(experience.rewards, experience.episode_steps, known, gamma) > NEGLIGIBLE_SHARE * scale
