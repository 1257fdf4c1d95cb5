"""From raw observations to the floats that an encoder takes: normalised, or one-hot."""

from dataclasses import replace

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from ray_a3c.envs.spaces import Leaf, categories, image_layout
from ray_a3c.models.spec import Architecture
from ray_a3c.models.statistics import Moments

KNEE = 10.0
"""Beyond so many standard deviations, a value grows only with its logarithm, so huge readings stay apart."""
LARGEST = 1e6
ROUNDING = {"float32": 2**-23, "float64": 1e-14}
"""Changes below this share of a reading are errors of arithmetic. Integers have none."""
IMAGE_SAMPLES = 3200
"""Image statistics cost as much as acting does, so they freeze after this many observations, if all channels vary."""
FAINT_CHANNEL = 0.1
"""Channels of bytes, such as stacked frames, share one scale, except one whose deviations are below this share."""


class Scaled(nn.Module):
    """A `Box` or `MultiBinary` leaf: (x - shift) * scale, in the leaf's own shape."""

    shift: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, normalise: bool, architecture: Architecture) -> None:
        super().__init__()
        self.normalise = normalise and not isinstance(leaf.space, MultiBinary)
        self.architecture = architecture
        self._resolution = ROUNDING.get(leaf.dtype.name, 0.0)
        # A time stamp's changes would vanish in float32, so its mean is subtracted first.
        is_wide = architecture.clip is None and not np.can_cast(leaf.dtype, np.float32)
        dtype = torch.float64 if is_wide else torch.float32
        self.register_buffer("shift", torch.zeros(leaf.shape, dtype=dtype), persistent=False)
        self.register_buffer("scale", torch.ones(leaf.shape, dtype=dtype), persistent=False)

    def wants(self, moments: Moments | None) -> bool:
        """Whether more observations should be added to these statistics."""
        return self.normalise

    def set_moments(self, moments: Moments) -> None:
        floor = (self.architecture.relative_epsilon * moments.mean) ** 2 + self.architecture.epsilon
        std = np.sqrt((moments.variance if self.architecture.clip else moments.spread**2) + floor)
        self.shift.copy_(torch.tensor(moments.mean, dtype=torch.float64))
        self.scale.copy_(torch.tensor(self._inverse(std, np.abs(moments.mean) * (not self.architecture.epsilon))))

    def forward(self, raw: Tensor) -> Tensor:
        if not self.normalise:
            return raw.float()
        limit = self.architecture.clip or LARGEST
        values = ((raw.to(self.shift.dtype) - self.shift) * self.scale).clamp(-limit, limit).float()
        if self.architecture.clip:
            return values
        excess = (values.abs() / KNEE).clamp(min=1)
        return values / excess * (1 + excess.log())

    def _inverse(self, std: np.ndarray, size: np.ndarray) -> np.ndarray:
        """1 / std, but 0 for a reading that only rounding has changed: the network has learned nothing of it."""
        return np.where(std > np.maximum(self._resolution * size, 1e-30), 1 / np.maximum(std, 1e-30), 0.0)


class Pixels(Scaled):
    """Subtracts the per-pixel mean, and divides by one standard deviation a channel, as most pixels never vary."""

    def __init__(self, leaf: Leaf, normalise: bool, architecture: Architecture, for_convolution: bool) -> None:
        super().__init__(leaf, normalise, architecture)
        layout = image_layout(leaf, stacks=True)
        assert layout is not None
        self._layout = layout if for_convolution else None
        self._sides = (layout.index("h"), layout.index("w"))
        self._in_bytes = leaf.dtype == np.uint8
        self._level = 1.0 if self._in_bytes else 1 / 255
        self.shift = self._arrange(self.shift.float()[None])
        self.scale = torch.full_like(self.shift, 1 / (255 * self._level))

    def wants(self, moments: Moments | None) -> bool:
        return self.normalise and (moments is None or moments.count < IMAGE_SAMPLES or not self._scales(moments).all())

    def set_moments(self, moments: Moments) -> None:
        self.shift.copy_(self._arrange(torch.tensor(moments.mean)[None]))
        self.scale.copy_(self._arrange(torch.tensor(self._scales(moments)).expand(moments.mean.shape)[None]))

    def forward(self, raw: Tensor) -> Tensor:
        return self._arrange(raw).to(torch.float32, copy=True).sub_(self.shift).mul_(self.scale)

    def _scales(self, moments: Moments) -> np.ndarray:
        shared = max(float(moments.variance.mean()) ** 0.5, self._level)
        if not self.architecture.scales_channels:
            return np.array(1 / shared)
        own = np.sqrt(moments.variance.mean(axis=self._sides, keepdims=True))
        scales = self._inverse(own, np.abs(moments.mean).mean(axis=self._sides, keepdims=True))
        if not self._in_bytes:
            return scales
        return np.where(own > FAINT_CHANNEL * shared, 1 / shared, np.minimum(scales, 1 / self._level))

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

    def __init__(self, leaf: Leaf, normalise: bool, architecture: Architecture) -> None:
        self.row_shape = leaf.shape[-1:] if len(leaf.shape) > 1 else ()
        dtype = np.float32 if np.can_cast(leaf.dtype, np.float32) else np.float64
        super().__init__(replace(leaf, space=Box(-np.inf, np.inf, self.row_shape, dtype)), normalise, architecture)


def make_input(
    leaf: Leaf, normalise: bool, architecture: Architecture, for_convolution: bool, treatment: str | None = None
) -> nn.Module:
    """Build a leaf's input module. `treatment` is what the user's module asks for: "rows", "none", or nothing."""
    if categories(leaf.space):
        return OneHot(leaf)
    if treatment == "rows" and isinstance(leaf.space, Box):
        return SharedRows(leaf, normalise, architecture)
    if treatment == "none":
        return Scaled(leaf, False, architecture)
    is_image = for_convolution or image_layout(leaf)
    return Pixels(leaf, normalise, architecture, for_convolution) if is_image else Scaled(leaf, normalise, architecture)
