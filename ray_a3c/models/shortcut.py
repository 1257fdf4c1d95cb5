"""Acting with the plain perceptron in numpy. At its size the cost is in each call, and torch's cost more."""

import numpy as np
import torch
from torch import Tensor

from ray_a3c.models.encoders import Perceptron
from ray_a3c.models.inputs import CLIP, Scaled
from ray_a3c.models.network import Network

LARGEST_PRODUCT = 2**18
"""In multiplications. Above it, numpy's BLAS would start threads of its own, and calls are not the cost."""


class Shortcut:
    """The policy head's outputs. It holds views, so it follows the network's weights and statistics."""

    def __init__(self, network: Network, scaled: Scaled, encoder: Perceptron) -> None:
        self._normalise, self._shift, self._scale = scaled.normalise, scaled.shift.numpy(), scaled.scale.numpy()
        *self._hidden, self._head = [
            (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
            for layer in (encoder.first, encoder.second, network.policy_head)
        ]

    @staticmethod
    def through(network: Network, count: int, device: torch.device) -> "Shortcut | None":
        """There is one for a single vector in and no memory, on a CPU. The weights must be flat already."""
        scaled, *others = network.inputs
        small = count * max(parameter.numel() for parameter in network.parameters()) <= LARGEST_PRODUCT
        plain = small and not others and network.core is None and device.type == "cpu"
        if plain and type(scaled) is Scaled and isinstance(network.encoder, Perceptron):
            return Shortcut(network, scaled, network.encoder)
        return None

    @np.errstate(all="ignore")  # the ledger reports what is not finite
    def __call__(self, raw: np.ndarray) -> Tensor:
        values = raw.astype(np.float32, copy=False)
        if self._normalise:
            values = np.minimum(np.maximum((values - self._shift) * self._scale, -CLIP), CLIP)
        values = values.reshape(len(raw), -1)
        for weight, bias in self._hidden:
            values = np.tanh(values @ weight + bias)
        weight, bias = self._head
        return torch.from_numpy(values @ weight + bias)
