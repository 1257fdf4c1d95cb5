"""A network's weights as views of one flat buffer, so that they move and update in one piece."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Slot:
    """Where one tensor lies in a flat buffer."""

    name: str
    span: slice
    shape: tuple[int, ...]
    is_hidden_matrix: bool

    def view(self, flat: Tensor) -> Tensor:
        if len(self.shape) == 4:  # a convolution's weights lie channels-last
            out, channels, height, width = self.shape
            return flat[self.span].view(out, height, width, channels).permute(0, 3, 1, 2)
        return flat[self.span].view(self.shape)


class FlatWeights:
    """Every parameter and saved float buffer of a network. Those that never get a gradient never move."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        saved = network.to(device).state_dict(keep_vars=True)
        # A tensor that two layers share gets one slot.
        unique = {id(tensor): (name, tensor) for name, tensor in saved.items() if tensor.is_floating_point()}
        self.tensors: list[Tensor] = [tensor for _, tensor in unique.values()]
        self.slots: list[Slot] = []
        end = 0
        for name, tensor in unique.values():
            start, end = end, end + tensor.numel()
            hidden = tensor.ndim >= 2 and not name.startswith(("policy_head", "value_head"))
            self.slots.append(Slot(name, slice(start, end), tuple(tensor.shape), hidden))
        self.values = torch.zeros(end, device=device)
        for slot, tensor in zip(self.slots, self.tensors, strict=True):
            tensor.data = slot.view(self.values).copy_(tensor.detach())

    def gradient(self, loss: Tensor) -> tuple[Tensor, list[bool]]:
        """The gradient in a new flat buffer, and for each slot whether the loss depends on it."""
        flat, touched = torch.zeros_like(self.values), [False] * len(self.slots)
        trainable = [index for index, tensor in enumerate(self.tensors) if tensor.requires_grad]
        if loss.requires_grad:
            parts = torch.autograd.grad(loss, [self.tensors[index] for index in trainable], allow_unused=True)
            for index, part in zip(trainable, parts, strict=True):
                if part is not None:
                    self.slots[index].view(flat).copy_(part.to_dense())
                    touched[index] = True
        return flat, touched
