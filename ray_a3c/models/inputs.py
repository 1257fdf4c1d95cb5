"""From raw observations to the floats that an encoder takes: normalised, or one-hot."""

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from ray_a3c.envs.spaces import Leaf, categories
from ray_a3c.models.moments import Moments

CLIP = 10.0
IMAGE_SAMPLES = 3200
"""Image statistics cost as much as acting does, so they freeze after this many observations."""


def image_layout(leaf: Leaf) -> str | None:
    """ "chw", "hwc" or "hw" for an image. Grids under 16 cells a side do better as plain vectors."""
    shape = leaf.shape
    if not isinstance(leaf.space, Box):
        return None
    if len(shape) == 2 and min(shape) >= 16 and leaf.dtype == np.uint8:
        return "hw"
    if len(shape) == 3:
        layout, sides = ("chw", shape[1:]) if shape[0] < shape[2] else ("hwc", shape[:2])
        return layout if min(sides) >= 16 else None
    return None


class Scaled(nn.Module):
    """A `Box` or `MultiBinary` leaf: (x - shift) * scale, in the leaf's own shape."""

    shift: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise and not isinstance(leaf.space, MultiBinary)
        self.register_buffer("shift", torch.zeros(leaf.shape), persistent=False)
        self.register_buffer("scale", torch.ones(leaf.shape), persistent=False)

    def wants(self, moments: Moments | None) -> bool:
        """Whether more observations should be added to these statistics."""
        return self.normalise

    def set_moments(self, moments: Moments) -> None:
        self.shift.copy_(torch.tensor(moments.mean))
        self.scale.copy_(torch.tensor((moments.variance + 1e-8) ** -0.5))

    def forward(self, raw: Tensor) -> Tensor:
        if not self.normalise:
            return raw.float()
        return ((raw.float() - self.shift) * self.scale).clamp(-CLIP, CLIP)


class Pixels(Scaled):
    """An image, less each pixel's mean, over one standard deviation: most pixels have none of their own."""

    def __init__(self, leaf: Leaf, normalise: bool, for_convolution: bool) -> None:
        super().__init__(leaf, normalise)
        self._layout = image_layout(leaf) if for_convolution else None
        self._level = 1.0 if leaf.dtype == np.uint8 else 1 / 255
        self.shift = self._arrange(self.shift[None])
        self.scale = torch.tensor(1 / (255 * self._level))

    def wants(self, moments: Moments | None) -> bool:
        return self.normalise and (moments is None or moments.count < IMAGE_SAMPLES)

    def set_moments(self, moments: Moments) -> None:
        self.shift.copy_(self._arrange(torch.tensor(moments.mean)[None]))
        self.scale.fill_(1 / max(float(moments.variance.mean()) ** 0.5, self._level))

    def forward(self, raw: Tensor) -> Tensor:
        return self._arrange(raw).to(torch.float32, copy=True).sub_(self.shift).mul_(self.scale)

    def _arrange(self, images: Tensor) -> Tensor:
        """[B, C, H, W] over channels-last memory, in which CPU convolutions are fastest."""
        if self._layout == "chw":
            return images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        if self._layout == "hwc":
            return images.permute(0, 3, 1, 2)
        return images[:, None] if self._layout == "hw" else images


class OneHot(nn.Module):
    """A `Discrete` or `MultiDiscrete` leaf as its one-hot vectors, side by side."""

    column: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        choices = categories(leaf.space)
        column = [index for index, (_, size) in enumerate(choices) for _ in range(size)]
        value = [start + offset for start, size in choices for offset in range(size)]
        self.register_buffer("column", torch.tensor(column), persistent=False)
        self.register_buffer("value", torch.tensor(value), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        return (raw.long().reshape(raw.shape[0], -1).index_select(1, self.column) == self.value).float()


def make_input(leaf: Leaf, normalise: bool, for_convolution: bool) -> nn.Module:
    if categories(leaf.space):
        return OneHot(leaf)
    return Pixels(leaf, normalise, for_convolution) if image_layout(leaf) else Scaled(leaf, normalise)
