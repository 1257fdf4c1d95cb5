"""A network's weights as views of one flat buffer, so that they move and update in one piece."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ray_a3c.models.parts.encoders import Convolutions

_NO_LINEAR_MAP = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
_HEAD = re.compile(r"(policies\.\d+\.)?(policy|value|elapsed)_head")


@dataclass(frozen=True)
class ParameterSlice:
    """Where one tensor lies in a flat buffer."""

    name: str
    span: slice
    shape: tuple[int, ...]
    is_hidden_matrix: bool
    channels_last: bool = False
    """Built-in convolutions are faster so. The user's keep torch's own layout, on which `Tensor.view` relies."""

    def view(self, flat: Tensor) -> Tensor:
        if self.channels_last:
            out, channels, height, width = self.shape
            return flat[self.span].view(out, height, width, channels).permute(0, 3, 1, 2)
        return flat[self.span].view(self.shape)


class FlatWeights:
    """Every parameter and saved float buffer of a network. Those that never get a gradient never move."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        saved = network.to(device).state_dict(keep_vars=True)
        # A tensor that two layers share gets one parameter.
        unique = {id(tensor): (name, tensor) for name, tensor in saved.items() if tensor.is_floating_point()}
        self.tensors: list[Tensor] = [tensor for _, tensor in unique.values()]
        self.slices: list[ParameterSlice] = []
        tables = _parameter_ids(network, _NO_LINEAR_MAP)
        built_in = _parameter_ids(network, (Convolutions,))
        end = 0
        for name, tensor in unique.values():
            start, end = end, end + tensor.numel()
            hidden = tensor.ndim >= 2 and id(tensor) not in tables and not _HEAD.match(name)
            channels_last = tensor.ndim == 4 and id(tensor) in built_in
            self.slices.append(ParameterSlice(name, slice(start, end), tuple(tensor.shape), hidden, channels_last))
        self.values = torch.zeros(end, dtype=torch.float32, device=device)
        for parameter, tensor in zip(self.slices, self.tensors, strict=True):
            tensor.data = parameter.view(self.values).copy_(tensor.detach())

    def gradient(self, losses: list[Tensor]) -> tuple[Tensor, list[bool]]:
        """The gradient of the losses' sum in a new flat buffer, and for each parameter whether they depend on it."""
        flat, touched = torch.zeros_like(self.values), [False] * len(self.slices)
        trainable = [index for index, tensor in enumerate(self.tensors) if tensor.requires_grad]
        if losses:
            parts = torch.autograd.grad(losses, [self.tensors[index] for index in trainable], allow_unused=True)
            for index, part in zip(trainable, parts, strict=True):
                if part is not None:
                    self.slices[index].view(flat).copy_(part.to_dense())
                    touched[index] = True
        return flat, touched


def _parameter_ids(network: nn.Module, kinds: tuple[type[nn.Module], ...]) -> set[int]:
    return {id(tensor) for module in network.modules() if isinstance(module, kinds) for tensor in module.parameters()}
