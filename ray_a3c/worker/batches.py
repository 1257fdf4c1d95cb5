"""A rollout on the worker's device, and the network's passes over it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.auxiliary import auxiliary_losses
from ray_a3c.algorithm.objective import Experience, Predictions, Targets
from ray_a3c.messages import RolloutStats
from ray_a3c.models.network import Network


class PolicyBatch:
    """One policy's experience. Observations are normalised once, so every epoch sees them as acting did."""

    targets: Targets
    """The first epoch sets them, from the values and log-probabilities that it computes anyway."""

    def __init__(self, experience: Experience, network: Network) -> None:
        rollout = experience.rollout
        self.experience = experience
        self.samples = int(rollout.valid.sum())
        self._network = network
        self._device = network.value_head.weight.device
        self._inputs = network.prepare([self._tensor(array).flatten(0, 1) for array in rollout.observations])
        self._raw_actions = [part.flatten(0, 1) for part in rollout.raw_actions]
        self._masks = None if rollout.masks is None else self._tensor(rollout.masks).flatten(0, 1)
        self._restarted = self._tensor(rollout.restarted)
        saturation = network.distribution.saturation(self._raw_actions)
        self.metrics = {} if saturation is None else {"action_saturation": saturation}

    def predict(self, bfloat16: bool = False) -> Predictions:
        """Run the network on every step, at its current weights."""
        network = self._network
        rollout = self.experience.rollout
        features, own_outputs = network.encode(self._inputs, bfloat16 and network.convolves)
        method = network.users_auxiliary_loss()
        auxiliary = auxiliary_losses(method, features, self._inputs, rollout, network) if method else {}
        outputs, features = network.decode(self._inputs, features, own_outputs, rollout.first_state, self._restarted)
        elapsed = None
        if network.elapsed_head and self.experience.elapsed is not None:
            # This head must not shape the features that the policy acts on.
            elapsed = network.elapsed_head(features.detach() if network.shares_features else features)[:, 0]
        outputs = network.distribution.masked(outputs, self._masks)
        log_probs, entropies = network.distribution.log_prob_and_entropy(outputs, self._raw_actions)
        return Predictions(log_probs, entropies, network.value_head(features)[:, 0], elapsed, auxiliary)

    @torch.no_grad()
    def values_and_next(self, predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
        """The value of each step's observation, and of the one that it led to, both [T, B]."""
        rollout = self.experience.rollout
        values = predictions.values.detach().cpu().numpy().reshape(rollout.valid.shape)
        parts = zip(*(bootstrap.observations for bootstrap in rollout.bootstraps), strict=True)
        states = [bootstrap.state for bootstrap in rollout.bootstraps if bootstrap.state is not None]
        observations = [self._tensor(np.concatenate(part)) for part in parts]
        remaining = self._network.value(observations, torch.cat(states) if states else None).cpu().numpy()
        next_values = np.roll(values, -1, axis=0)
        for bootstrap in rollout.bootstraps:
            next_values[bootstrap.time, bootstrap.rows] = remaining[: len(bootstrap.rows)]
            remaining = remaining[len(bootstrap.rows) :]
        return values, next_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)


@dataclass(frozen=True)
class Batch:
    """All that a worker collected in one rollout. The policies' losses add up to one gradient."""

    policies: dict[int, PolicyBatch]
    """A policy that has nothing to learn from is absent, and so its parameters are not touched."""
    stats: RolloutStats
    env_seconds: float

    @property
    def samples(self) -> int:
        return sum(batch.samples for batch in self.policies.values())
