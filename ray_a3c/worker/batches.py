"""A rollout as tensors, ready for one or more epochs of the loss."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm import recipe
from ray_a3c.algorithm.auxiliary import auxiliary_losses
from ray_a3c.algorithm.losses import Targets, actor_critic_loss
from ray_a3c.algorithm.returns import generalized_advantages
from ray_a3c.algorithm.rewards import TrainingRewards
from ray_a3c.config import Config
from ray_a3c.learner.state import ADVANTAGE, REWARDED, SIGNAL
from ray_a3c.messages import RolloutStats
from ray_a3c.models.moments import Moments, Statistics
from ray_a3c.models.network import Network
from ray_a3c.worker.rollouts import Rollout


class Batch:
    """Observations are normalised once, so every epoch sees them as the behaviour policy did."""

    targets: Targets
    """The first epoch sets them, from the values and log-probabilities that it computes anyway."""

    def __init__(
        self, rollout: Rollout, rewards: TrainingRewards, stats: RolloutStats, network: Network, known: Statistics
    ) -> None:
        self.rollout = rollout
        self.rewards = rewards.rewards
        self.stats = stats
        self.samples = stats.steps
        self.samples_per_step = 1.0
        """For each step of an env, which is what `batch_size` counts."""
        self.env_seconds = rollout.env_seconds
        self._known = known
        self.auxiliary_losses: dict[str, Tensor] = {}
        """The user's own, as of the last `evaluate`."""
        self.network = network
        self._device = network.value_head.weight.device
        self._inputs = network.prepare([self._tensor(array).flatten(0, 1) for array in rollout.observations])
        self._raw_actions = [part.flatten(0, 1) for part in rollout.raw_actions]
        self._masks = None if rollout.masks is None else self._tensor(rollout.masks).flatten(0, 1)
        self._restarted = self._tensor(rollout.restarted)
        self._spent = None if rewards.spent is None else self._tensor(rewards.spent.astype(np.float32)).flatten()
        self._spent_errors: Tensor | None = None

    def loss(
        self, epoch: int, config: Config, bfloat16: bool, move_clip: bool = False
    ) -> tuple[Tensor, dict[str, float]]:
        """The loss at the current weights, and its parts. In epoch 0 those must be the weights that acted."""
        log_probs, entropies, values = self.evaluate(bfloat16)
        if epoch == 0:
            self.set_targets(log_probs, values, self._known, config)
        elif move_clip:
            self.targets = self.targets.around(log_probs.detach())
        loss, metrics = actor_critic_loss(log_probs, entropies, values, self.targets, config)
        if self._spent_errors is not None:
            loss = loss + config.value_coef * self._spent_errors.square() @ self.targets.sample_weights
        metrics |= {name: term.item() for name, term in self.auxiliary_losses.items()}
        return sum(self.auxiliary_losses.values(), loss), metrics

    def evaluate(self, bfloat16: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The actions' log-probabilities, the entropies and the values at the current weights, each [T * B]."""
        network, distribution = self.network, self.network.distribution
        features, own_outputs = network.encode(self._inputs, bfloat16)
        if method := network.users_auxiliary_loss():
            self.auxiliary_losses = auxiliary_losses(method, features, self._inputs, self.rollout, network)
        state = self.rollout.first_state
        outputs, features = network.decode(self._inputs, features, own_outputs, state, self._restarted)
        if network.spent_head and self._spent is not None:
            self._spent_errors = network.spent_head(features)[:, 0] - self._spent
        outputs = distribution.masked(outputs, self._masks)
        return *distribution.log_prob_and_entropy(outputs, self._raw_actions), network.value_head(features)[:, 0]

    @np.errstate(all="ignore")  # the ledger reports what is not finite
    def set_targets(self, log_probs: Tensor, flat_values: Tensor, known: Statistics, config: Config) -> None:
        """The arguments must come from the weights that acted."""
        rollout, valid, samples = self.rollout, self.rollout.valid, self.samples
        values = flat_values.detach().cpu().numpy().reshape(valid.shape)
        steps = self.rewards, values, self._next_values(values), rollout.terminated, rollout.truncated, valid
        advantages = value_errors = generalized_advantages(*steps, config.gamma, config.gae_lambda)
        if config.critic_lambda is not None:
            value_errors = generalized_advantages(*steps, config.gamma, config.critic_lambda)
        returns = values + value_errors
        metrics = {}
        if (saturation := self.network.distribution.saturation(self._raw_actions)) is not None:
            metrics["action_saturation"] = saturation
        if samples > 1 and (variance := returns[valid].var()) > 0:
            metrics["explained_variance"] = float(1 - value_errors[valid].var() / variance)
        if config.normalize_advantages and samples > 1 and config.recipe == 1:
            advantages = (advantages - advantages[valid].mean()) / (advantages[valid].std() + 1e-8)
        elif config.normalize_advantages and samples:
            advantages = self._normalised(advantages, known, config)
        if config.demonstrations is not None and SIGNAL not in {*known, *self.stats.moments}:
            advantages = np.zeros_like(advantages)  # every action has earned the same, so they are the critic's errors
        table = self._tensor(np.stack([advantages, returns, valid / max(samples, 1)], dtype=np.float32)).flatten(1)
        self.targets = Targets(table[0], table[1], log_probs.detach(), table[2], metrics)

    def _normalised(self, advantages: np.ndarray, known: Statistics, config: Config) -> np.ndarray:
        """By the moments of a whole batch, of which this rollout may be a small part."""
        valid = self.rollout.valid
        moments = self.stats.moments[ADVANTAGE] = Moments.of(advantages[valid])
        rewarded = self.stats.moments[REWARDED] = Moments.of((self.rollout.rewards[valid] != 0).astype(float))
        missing = round((config.batch_size or 0) * self.samples_per_step) - self.samples
        if missing > 0 and ADVANTAGE in known:  # a few envs' own mean would cancel much of their signal
            moments = replace(known[ADVANTAGE], count=min(known[ADVANTAGE].count, missing)) + moments
        if not (config.normalize_rewards or config.clip_rewards):
            floor = 1e-8
        elif rewarded.mean or (REWARDED in known and known[REWARDED].mean * recipe.ADVANTAGE_MEMORY >= 1):
            floor = recipe.MIN_ADVANTAGE_STD
        else:
            floor = recipe.MIN_UNREWARDED_STD
        return np.asarray((advantages - moments.mean) / max(moments.variance**0.5, floor))

    @torch.no_grad()
    def _next_values(self, values: np.ndarray) -> np.ndarray:
        bootstraps = self.rollout.bootstraps
        parts = zip(*(bootstrap.observations for bootstrap in bootstraps), strict=True)
        states = [bootstrap.state for bootstrap in bootstraps if bootstrap.state is not None]
        observations = [self._tensor(np.concatenate(part)) for part in parts]
        remaining = self.network.value(observations, torch.cat(states) if states else None).cpu().numpy()
        next_values = np.roll(values, -1, axis=0)
        for bootstrap in bootstraps:
            next_values[bootstrap.time, bootstrap.rows] = remaining[: len(bootstrap.rows)]
            remaining = remaining[len(bootstrap.rows) :]
        return next_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
