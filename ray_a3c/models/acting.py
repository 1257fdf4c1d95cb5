"""The forward pass for acting. A small MLP's is in numpy, whose calls cost less than torch's."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.models.network import Network
from ray_a3c.models.parts.encoders import MLP
from ray_a3c.models.parts.inputs import KNEE, LARGEST, OneHot, Scaled

LARGEST_PRODUCT = 2**18
"""In multiplications. Above it, numpy's BLAS would start threads of its own, and calls are not the cost."""


class NumpyMLP:
    """Computes the policy head's outputs in numpy. It holds views, so it follows the weights and statistics."""

    def __init__(self, network: Network, encoder: MLP) -> None:
        self._inputs = [_in_numpy(module) for module in network.inputs[: network.actor_inputs]]
        *self._hidden, self._head = [
            (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in (encoder.first, encoder.second, network.policy_head)
        ]

    @staticmethod
    def through(network: Network, count: int, device: torch.device) -> "NumpyMLP | None":
        """Build one for a small MLP on a CPU, with no images and no core. Its weights must not move later."""
        encoder = network.encoder
        if not isinstance(encoder, MLP) or network.core is not None or device.type != "cpu":
            return None
        layers = (encoder.first, encoder.second, network.policy_head)
        small = count * max(layer.weight.numel() for layer in layers) <= LARGEST_PRODUCT
        plain = all(type(module) in (Scaled, OneHot) for module in network.inputs[: network.actor_inputs])
        return NumpyMLP(network, encoder) if small and plain else None

    @np.errstate(all="ignore")  # the ledger reports what is not finite
    def __call__(self, observations: list[np.ndarray]) -> Tensor:
        parts = [prepare(raw).reshape(len(raw), -1) for prepare, raw in zip(self._inputs, observations, strict=False)]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        for weight, bias in self._hidden:
            values = np.tanh(values @ weight + bias)
        weight, bias = self._head
        return torch.from_numpy(values @ weight + bias)


def _in_numpy(module: nn.Module) -> Callable[[np.ndarray], np.ndarray]:
    """An input module as a numpy function. It is no lambda, as users pickle their policies."""
    if isinstance(module, OneHot):
        return partial(_one_hot, module.column.numpy(), module.value.numpy())
    assert isinstance(module, Scaled)
    if not module.normalise:
        return partial(np.asarray, dtype=np.float32)
    return partial(_normalised, module.shift.numpy(), module.scale.numpy(), module.architecture.clip)


def _one_hot(column: np.ndarray, value: np.ndarray, raw: np.ndarray) -> np.ndarray:
    return (raw.reshape(len(raw), -1).take(column, axis=1) == value).astype(np.float32)


def _normalised(shift: np.ndarray, scale: np.ndarray, clip: float | None, raw: np.ndarray) -> np.ndarray:
    values = ((raw.astype(shift.dtype, copy=False) - shift) * scale).astype(np.float32, copy=False)
    if np.abs(values).max(initial=0) <= (clip or KNEE):
        return values
    limit = clip or LARGEST
    values = np.minimum(np.maximum(values, -limit), limit)
    if clip:
        return values
    excess = np.maximum(np.abs(values) / KNEE, 1)
    return values / excess * (1 + np.log(excess))


class ActingNetwork:
    """A network's policy for host arrays, in numpy where that is faster. `count` is the usual size of a batch."""

    def __init__(self, network: Network, count: int, device: torch.device) -> None:
        self._network = network
        self._device = device
        self._numpy_mlp = NumpyMLP.through(network, count, device)

    def __call__(
        self, observations: list[np.ndarray], state: Tensor | None, masks: np.ndarray | None
    ) -> tuple[Tensor, Tensor | None]:
        """The masked logits or means, and the next state."""
        allowed = None if masks is None else torch.from_numpy(masks).to(self._device)
        if self._numpy_mlp is not None:
            return self._network.distribution.masked(self._numpy_mlp(observations), allowed), None
        tensors = [torch.from_numpy(array).to(self._device) for array in observations]
        return self._network.policy(tensors, state, allowed)
