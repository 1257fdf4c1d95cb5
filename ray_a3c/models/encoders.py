"""Encoders: a list of prepared inputs in, features [B, F] out."""

import math
from collections.abc import Callable
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn

from ray_a3c.envs.spaces import assemble
from ray_a3c.errors import ConfigError

# (channels, kernel, stride) of each convolution, and the width of the layer after them.
PUBLISHED: dict[str, tuple[list[tuple[int, Any, Any]], int]] = {
    "paper": ([(16, 8, 4), (32, 4, 2)], 256),  # Mnih et al. 2016
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),  # Mnih et al. 2015
}


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class Perceptron(nn.Module):
    """Two tanh layers over all its inputs, flattened and side by side."""

    def __init__(self, examples: list[Tensor], width: int | None) -> None:
        super().__init__()
        width = width or 64
        self.first = orthogonal(nn.Linear(sum(example.numel() for example in examples), width))
        self.second = orthogonal(nn.Linear(width, width))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        joined = inputs[0]
        if len(inputs) > 1 or joined.ndim != 2:
            joined = torch.cat([part.reshape(part.shape[0], -1) for part in inputs], dim=1)
        return self.second(self.first(joined).tanh()).tanh()


class Convolutions(nn.Module):
    """One image, [B, C, H, W]. With `auto`, the first stride brings any size to about 20 by 20."""

    def __init__(self, example: Tensor, name: str, width: int | None) -> None:
        super().__init__()
        if name in PUBLISHED:
            layers, default_width = PUBLISHED[name]
        else:
            strides = tuple(max(1, (side + 10) // 21) for side in example.shape[2:])
            layers, default_width = [(16, tuple(max(3, 2 * s) for s in strides), strides), (32, 4, 2)], 256
        self.convolutions = nn.ModuleList()
        for channels, kernel, stride in layers:
            convolution = orthogonal(nn.Conv2d(example.shape[1], channels, kernel, stride))
            if min(example.shape[2:]) < min(convolution.kernel_size):
                raise ConfigError(f"the image is too small for model '{name}', which was made for 84 by 84.")
            self.convolutions.append(convolution)
            example = convolution(example)
        self.linear = orthogonal(nn.Linear(example.numel(), width or default_width))
        self.norm = nn.Identity() if name in PUBLISHED else nn.LayerNorm(self.linear.out_features)

    def forward(self, images: Tensor) -> Tensor:
        for convolution in self.convolutions:
            images = convolution(images).relu_()
        flat = images.permute(0, 2, 3, 1).flatten(1)  # no copy, as the memory is channels-last
        return self.norm(self.linear(flat).float()).relu()


class ImagesAndVectors(nn.Module):
    """Convolutions for each image, and one perceptron for all the rest."""

    def __init__(self, examples: list[Tensor], is_image: list[bool], name: str, width: int | None) -> None:
        super().__init__()
        self._images = [index for index, image in enumerate(is_image) if image]
        self._vectors = [index for index, image in enumerate(is_image) if not image]
        self.images = nn.ModuleList(Convolutions(examples[index], name, width) for index in self._images)
        self.vectors = Perceptron([examples[index] for index in self._vectors], width) if self._vectors else None

    def forward(self, inputs: list[Tensor]) -> Tensor:
        features = [encoder(inputs[index]) for index, encoder in zip(self._images, self.images, strict=True)]
        if self.vectors is not None:
            features.append(self.vectors([inputs[index] for index in self._vectors]).float())
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


class UserEncoder(nn.Module):
    """The user's module, which gets its inputs nested as the observation space is."""

    def __init__(self, factory: Callable[..., Any], space: Space, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self._space = space
        try:
            module = factory(space, **kwargs)
        except Exception as error:
            raise ConfigError(f"model: the factory failed: {type(error).__name__}: {error}") from error
        if not isinstance(module, nn.Module):
            raise ConfigError(f"model: the factory must return a torch module, not a {type(module).__name__}.")
        for name, layer in module.named_modules():
            if _depends_on_training_mode(layer):
                raise ConfigError(
                    f"model: layer '{name}', a {type(layer).__name__}, uses batch statistics or dropout, so "
                    "gradients would not be those of the policy that acted. Use LayerNorm or GroupNorm, and no "
                    "dropout. A frozen layer that the factory puts in eval() mode is fine."
                )
        self.module = module.float()

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self.module(assemble(self._space, inputs))


def _depends_on_training_mode(layer: nn.Module) -> bool:
    if isinstance(layer, nn.modules.batchnorm._NormBase):
        if layer.track_running_stats:
            return layer.training
        return isinstance(layer, nn.modules.batchnorm._BatchNorm)
    rate = layer.p if isinstance(layer, nn.modules.dropout._DropoutNd) else getattr(layer, "dropout", 0)
    return layer.training and isinstance(rate, int | float) and rate > 0
