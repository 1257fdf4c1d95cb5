"""A rollout made ready for one or more passes of the loss."""

import numpy as np
import torch
from torch import Tensor

from ray_a3c.config import Config
from ray_a3c.models.network import Network
from ray_a3c.rl.losses import Targets, actor_critic_loss
from ray_a3c.rl.returns import advantages
from ray_a3c.rl.rollouts import Rollout


class Batch:
    """Observations are prepared once, so the normaliser is the same in every pass as it was in acting."""

    def __init__(
        self, rollout: Rollout, rewards: np.ndarray, network: Network, device: torch.device, bfloat16: bool
    ) -> None:
        self._rollout, self._rewards, self._network = rollout, rewards, network
        self._device, self._bfloat16 = device, bfloat16
        self._inputs = network.prepare([self._tensor(array).flatten(0, 1) for array in rollout.observations])
        self._choices = [part.flatten(0, 1) for part in rollout.choices]
        self._masks = None if rollout.masks is None else self._tensor(rollout.masks).flatten(0, 1)
        self._restarted = self._tensor(rollout.restarted)
        self._targets: Targets | None = None
        self._first_metrics: dict[str, float] = {}
        self.samples = int(rollout.valid.sum())
        self.passes = 0

    def loss(self, config: Config) -> tuple[Tensor, dict[str, float]]:
        """The loss at the network's weights. The first pass must have the weights that acted."""
        network, distribution = self._network, self._network.distribution
        outputs, values = network.unroll(self._inputs, self._rollout.first_state, self._restarted, self._bfloat16)
        log_probabilities, entropies = distribution.score(distribution.masked(outputs, self._masks), self._choices)
        if self._targets is None:
            self._targets = self._fix_targets(log_probabilities.detach(), values.detach(), config)
        self.passes += 1
        loss, metrics = actor_critic_loss(log_probabilities, entropies, values, self._targets, config)
        return loss, metrics | self._first_metrics

    def _fix_targets(self, log_probabilities: Tensor, flat_values: Tensor, config: Config) -> Targets:
        rollout, valid = self._rollout, self._rollout.valid
        values = flat_values.cpu().numpy().reshape(valid.shape)
        with np.errstate(all="ignore"):  # the ledger reports what is not finite
            gains = advantages(
                self._rewards,
                values,
                self._next_values(values),
                rollout.terminated,
                rollout.truncated,
                valid,
                config.gamma,
                config.gae_lambda,
            )
            returns = gains + values
            if self.samples > 1 and (variance := returns[valid].var()) > 0:
                self._first_metrics["explained_variance"] = float(1 - gains[valid].var() / variance)
            if config.normalize_advantages and self.samples > 1:
                gains = (gains - gains[valid].mean()) / (gains[valid].std() + 1e-8)
            table = np.stack([gains, returns, valid / max(self.samples, 1)], dtype=np.float32)
        flat_gains, flat_returns, weights = self._tensor(table).flatten(1)
        return Targets(flat_gains, flat_returns, log_probabilities, weights)

    @torch.no_grad()
    def _next_values(self, values: np.ndarray) -> np.ndarray:
        endings = self._rollout.endings
        parts = zip(*(ending.observations for ending in endings), strict=True)
        states = [ending.state for ending in endings if ending.state is not None]
        found = self._network.value(
            [self._tensor(np.concatenate(part)) for part in parts], torch.cat(states) if states else None
        )
        next_values, remaining = np.roll(values, -1, axis=0), found.cpu().numpy()
        for ending in endings:
            next_values[ending.time, ending.rows] = remaining[: len(ending.rows)]
            remaining = remaining[len(ending.rows) :]
        return next_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
