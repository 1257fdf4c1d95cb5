"""From raw observations to the floats that an encoder takes: normalised, or one-hot."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from ray_a3c.envs.spaces import Leaf, categories, image_layout
from ray_a3c.models.spec import Architecture
from ray_a3c.models.statistics import Moments

CLIP = 10.0
IMAGE_SAMPLES = 3200
"""Image statistics cost as much as acting does, so they freeze after this many observations."""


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

    def set_moments(self, moments: Moments, architecture: Architecture) -> None:
        floor = (architecture.relative_epsilon * moments.mean) ** 2 + architecture.epsilon
        self.shift.copy_(torch.tensor(moments.mean, dtype=torch.float64))
        self.scale.copy_(torch.tensor(np.add(moments.variance, floor) ** -0.5))

    def forward(self, raw: Tensor) -> Tensor:
        if not self.normalise:
            return raw.float()
        return ((raw.float() - self.shift) * self.scale).clamp(-CLIP, CLIP)


class Pixels(Scaled):
    """Subtracts the per-pixel mean, and divides by one standard deviation for all pixels, as most never vary."""

    def __init__(self, leaf: Leaf, normalise: bool, for_convolution: bool) -> None:
        super().__init__(leaf, normalise)
        self._layout = image_layout(leaf, stacks=True) if for_convolution else None
        self._level = 1.0 if leaf.dtype == np.uint8 else 1 / 255
        self.shift = self._arrange(self.shift[None])
        self.scale = torch.tensor(1 / (255 * self._level))

    def wants(self, moments: Moments | None) -> bool:
        return self.normalise and (moments is None or moments.count < IMAGE_SAMPLES)

    def set_moments(self, moments: Moments, architecture: Architecture) -> None:
        self.shift.copy_(self._arrange(torch.tensor(moments.mean)[None]))
        self.scale.fill_(1 / max(float(moments.variance.mean()) ** 0.5, self._level))

    def forward(self, raw: Tensor) -> Tensor:
        return self._arrange(raw).to(torch.float32, copy=True).sub_(self.shift).mul_(self.scale)

    def _arrange(self, images: Tensor) -> Tensor:
        """Arrange images as [B, C, H, W] over channels-last memory, in which CPU convolutions are fastest."""
        if self._layout == "fhwc":  # each frame's colours become channels
            return images.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)
        if self._layout == "fchw":
            images = images.flatten(1, 2)
        if self._layout in ("chw", "fchw"):
            return images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        if self._layout == "hwc":
            return images.permute(0, 3, 1, 2)
        return images[:, None] if self._layout == "hw" else images


class OneHot(nn.Module):
    """A `Discrete` or `MultiDiscrete` leaf as its concatenated one-hot vectors."""

    column: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        variables = categories(leaf.space)
        column = [index for index, (_, size) in enumerate(variables) for _ in range(size)]
        value = [start + offset for start, size in variables for offset in range(size)]
        self.register_buffer("column", torch.tensor(column), persistent=False)
        self.register_buffer("value", torch.tensor(value), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        return (raw.long().reshape(raw.shape[0], -1).index_select(1, self.column) == self.value).float()


class SharedRows(Scaled):
    """One normaliser for all the rows of a leaf, so that equal rows stay equal. A vector's rows are its numbers."""

    def __init__(self, leaf: Leaf, normalise: bool) -> None:
        self.row_shape = leaf.shape[-1:] if len(leaf.shape) > 1 else ()
        super().__init__(replace(leaf, space=Box(-np.inf, np.inf, self.row_shape)), normalise)


def make_input(leaf: Leaf, normalise: bool, for_convolution: bool, treatment: str | None = None) -> nn.Module:
    """Build a leaf's input module. `treatment` is what the user's module asks for: "rows", "none", or nothing."""
    if categories(leaf.space):
        return OneHot(leaf)
    if treatment == "rows" and isinstance(leaf.space, Box):
        return SharedRows(leaf, normalise)
    if treatment == "none":
        return Scaled(leaf, normalise=False)
    is_image = for_convolution or image_layout(leaf)
    return Pixels(leaf, normalise, for_convolution) if is_image else Scaled(leaf, normalise)
