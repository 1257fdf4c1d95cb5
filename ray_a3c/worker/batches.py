"""The network's passes over the experience that a gradient has drawn."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.auxiliary import auxiliary_losses
from ray_a3c.algorithm.objective import Experience, Objective, Predictions, Targets
from ray_a3c.algorithm.rollout import Bootstrap
from ray_a3c.models.network import Network
from ray_a3c.models.statistics import Statistics


class Batch:
    """One policy's samples, with the current weights' predictions and the targets that follow from them."""

    def __init__(
        self, experience: Experience, network: Network, objective: Objective, known: Statistics, bfloat16: bool = False
    ) -> None:
        self.rollout = experience.rollout
        self.samples = int(np.count_nonzero(self.rollout.valid))
        self._network = network
        self._device = network.value_head.weight.device
        self._raw_actions = [self._tensor(part).flatten(0, 1) for part in self.rollout.raw_actions]
        self._bfloat16 = bfloat16
        self.predictions = self._predict()
        self.targets = objective.targets(experience, known, self.predictions.log_probs, *self._values_and_next())

    @property
    def metrics(self) -> dict[str, float]:
        saturation = self._network.distribution.saturation(self._raw_actions)
        return {} if saturation is None else {"action_saturation": saturation}

    def with_half_negated(self) -> tuple[Predictions, Targets]:
        """The loss's arguments for the difference of two halves: of the columns, or of a single one's steps."""
        valid = self.rollout.valid
        order = valid.T.cumsum().reshape(valid.T.shape).T
        signs = self._tensor(np.where(2 * order > self.samples, -1, 1).ravel())
        predictions = self._predict()  # a user's compiled module may not allow two backward passes through one graph
        return predictions._replace(auxiliary_losses={}), replace(self.targets, weights=self.targets.weights * signs)

    def _predict(self) -> Predictions:
        network, rollout = self._network, self.rollout
        inputs = network.prepare([self._tensor(array).flatten(0, 1) for array in rollout.observations])
        features, own_outputs = network.encode(inputs, self._bfloat16 and network.convolves)
        method = network.users_auxiliary_loss()
        auxiliary = auxiliary_losses(method, features, inputs, rollout, network) if method else {}
        state = None if rollout.first_state is None else self._tensor(rollout.first_state)
        outputs, features = network.decode(inputs, features, own_outputs, state, self._tensor(rollout.restarted))
        masks = None if rollout.masks is None else self._tensor(rollout.masks).flatten(0, 1)
        outputs = network.distribution.masked(outputs, masks)
        log_probs, entropies = network.distribution.log_prob_and_entropy(outputs, self._raw_actions)

        def elapsed() -> Tensor:
            assert network.elapsed_head is not None
            # This head must not shape the features that the policy acts on.
            return network.elapsed_head(features.detach() if network.shares_features else features)[:, 0]

        return Predictions(log_probs, entropies, network.value_head(features)[:, 0], elapsed, auxiliary)

    @torch.no_grad()
    def _values_and_next(self) -> tuple[np.ndarray, np.ndarray]:
        """The value of each step's observation, and of the one that it led to, both [T, B]."""
        rollout = self.rollout
        values = self.predictions.values.detach().cpu().numpy().reshape(rollout.valid.shape)
        times, rows, observations, state = Bootstrap.joined([rollout.last, *rollout.finals])
        tensors = [self._tensor(leaf) for leaf in observations]
        following = self._network.value(tensors, None if state is None else self._tensor(state)).cpu().numpy()
        next_values = np.concatenate([values[1:], values[:1]])
        count = len(rollout.last.rows)
        for part in (slice(count), slice(count, None)):  # a final observation overrules the last, which follows a reset
            next_values[times[part], rows[part]] = following[part]
        return values, next_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
