"""The losses that the user's module adds with `auxiliary_loss(features, batch)`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.envs.spaces import assemble
from ray_a3c.errors import ConfigError
from ray_a3c.models.network import Network


class Transitions(NamedTuple):
    """The valid steps of a rollout, [N, ...]. Observations are as the module's `forward` gets them."""

    observations: Any
    actions: Any
    rewards: Tensor
    ends: Tensor
    next_observations: Any


def auxiliary_losses(
    method: Callable[..., Any], features: Tensor, inputs: list[Tensor], rollout: Rollout, network: Network
) -> dict[str, Tensor]:
    """The method's losses, by their columns' names. `features` and `inputs` are [T * B, ...]."""

    def rows(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array[rollout.valid]).to(features.device)

    valid = torch.from_numpy(rollout.valid).to(features.device).flatten()
    actions = network.distribution.to_env([rows(part) for part in rollout.raw_actions])
    following = network.prepare([rows(array) for array in _next_observations(rollout)])
    batch = Transitions(
        observations=assemble(network.spaces.observation, [part[valid].contiguous() for part in inputs]),
        actions=assemble(network.spaces.action, actions),
        rewards=rows(rollout.rewards).float(),
        ends=rows(rollout.terminated | rollout.truncated),
        next_observations=assemble(network.spaces.observation, [part.contiguous() for part in following]),
    )
    losses = method(features[valid], batch)
    if not isinstance(losses, Mapping):
        raise ConfigError(f"model: auxiliary_loss must give a dict of named losses, not a {type(losses).__name__}.")
    for name, loss in losses.items():
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise ConfigError(f"model: the auxiliary loss '{name}' must be a tensor of one number, such as a mean.")
    return {f"loss/{name}": loss.reshape(()) for name, loss in losses.items()}


def _next_observations(rollout: Rollout) -> list[np.ndarray]:
    """What each step led to. Terminal observations are not kept, so a step that terminated repeats its own."""
    arrays = [np.roll(array, -1, axis=0) for array in rollout.observations]
    for index, array in enumerate(arrays):
        for bootstrap in (rollout.last, *rollout.finals):
            array[bootstrap.times, bootstrap.rows] = bootstrap.observations[index]
        array[rollout.terminated] = rollout.observations[index][rollout.terminated]
    return arrays
