"""Encoders: a list of prepared inputs in, features [B, F] out."""

import math
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ray_a3c.envs.spaces import Leaf, assemble
from ray_a3c.errors import ConfigError
from ray_a3c.memory import usable_memory
from ray_a3c.models.parts.distributions import ActionDistribution

BYTES_PER_WEIGHT = 16
"""A float32 each for the weight, its gradient and the optimiser's two moments."""
# (channels, kernel, stride) of each convolution, and the width of the dense layer after them.
PUBLISHED: dict[str, tuple[list[tuple[int, Any, Any]], int]] = {
    "paper": ([(16, 8, 4), (32, 4, 2)], 256),  # Mnih et al. 2016
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),  # Mnih et al. 2015
}


def require_memory(weights: int) -> None:
    """Refuse a network that cannot fit, before the system ends the process that builds it."""
    needed = weights * BYTES_PER_WEIGHT
    total = usable_memory()
    if needed > total:
        raise ConfigError(
            f"model: it is too large for memory. {weights:,} weights need {needed / 1e9:,.0f} GB to train, and this "
            f"machine has {total / 1e9:,.0f} GB. Use a smaller width, or smaller observation and action spaces."
        )


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def dense(inputs: int, outputs: int, gain: float = math.sqrt(2)) -> nn.Linear:
    require_memory(inputs * outputs)
    return orthogonal(nn.Linear(inputs, outputs), gain)


class Tanh(nn.Module):
    """tanh(x) = 2 * sigmoid(2x) - 1. On AMD's CPUs, torch's own tanh takes ten times as long as its sigmoid."""

    def forward(self, values: Tensor) -> Tensor:
        gate = (values + values).sigmoid_()
        return torch.add(gate.new_full((), -1), gate, alpha=2)


class MLP(nn.Module):
    """Two layers over all its inputs, flattened and concatenated. Each ends in tanh, or in LayerNorm and ReLU."""

    def __init__(self, examples: list[Tensor], width: int | None, layer_norm: bool = False) -> None:
        super().__init__()
        width = width or 64
        size = sum(example.numel() for example in examples)
        require_memory(2 * (size + width) * width)  # the critic may have one too
        self.first = dense(size, width)
        self.second = dense(width, width)
        self.activations = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.ReLU()) if layer_norm else Tanh() for _ in range(2)
        )

    def forward(self, inputs: list[Tensor]) -> Tensor:
        joined = inputs[0]
        if len(inputs) > 1 or joined.ndim != 2:
            joined = torch.cat([part.reshape(part.shape[0], -1) for part in inputs], dim=1)
        first, second = self.activations
        return second(self.second(first(self.first(joined))))


class Convolutions(nn.Module):
    """Encodes one image, [B, C, H, W]. With `auto`, the first stride brings any size to about 20 by 20."""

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
        self.linear = dense(example.numel(), width or default_width)
        self.norm = nn.Identity() if name in PUBLISHED else nn.LayerNorm(self.linear.out_features)

    def forward(self, images: Tensor) -> Tensor:
        for convolution in self.convolutions:
            images = convolution(images).relu_()
        flat = images.permute(0, 2, 3, 1).flatten(1)  # no copy, as the memory is channels-last
        return self.norm(self.linear(flat).float()).relu()


class ImagesAndVectors(nn.Module):
    """Convolutions for each image, and one MLP for all the rest."""

    def __init__(self, examples: list[Tensor], is_image: list[bool], name: str, width: int | None) -> None:
        super().__init__()
        self._images = [index for index, image in enumerate(is_image) if image]
        self._vectors = [index for index, image in enumerate(is_image) if not image]
        self.images = nn.ModuleList(Convolutions(examples[index], name, width) for index in self._images)
        self.vectors = MLP([examples[index] for index in self._vectors], width) if self._vectors else None

    def forward(self, inputs: list[Tensor]) -> Tensor:
        features = [encoder(inputs[index]) for index, encoder in zip(self._images, self.images, strict=True)]
        if self.vectors is not None:
            features.append(self.vectors([inputs[index] for index in self._vectors]).float())
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


class AgentModulation(nn.Module):
    """Each agent scales and shifts the features in its own way (FiLM, Perez et al. 2018), at first not at all."""

    def __init__(self, agents: int, size: int) -> None:
        super().__init__()
        self.table = nn.Embedding.from_pretrained(torch.zeros(agents, 2 * size), freeze=False)

    def forward(self, features: Tensor, one_hot: Tensor) -> Tensor:
        gain, shift = (one_hot @ self.table.weight).chunk(2, dim=1)
        return features * (1 + gain) + shift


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
        require_memory(sum(parameter.numel() for parameter in module.parameters() if not is_lazy(parameter)))
        self.module = module.float()

    @torch.no_grad()
    def initialise(self, examples: list[Tensor], size: int, distribution: ActionDistribution, actions: Space) -> None:
        """Give their shapes to the lazy layers that only `auxiliary_loss` calls. `size` counts the features."""
        if self._lazy_weights() and hasattr(self.module, "auxiliary_loss"):
            observations = assemble(self._space, [torch.cat([part, part]) for part in examples])
            taken = assemble(actions, distribution.to_env(distribution.sample(torch.zeros(2, distribution.size), None)))
            outcomes = {"rewards": torch.zeros(2), "ends": torch.zeros(2, dtype=torch.bool)}
            batch = SimpleNamespace(
                observations=observations, next_observations=observations, actions=taken, **outcomes
            )
            method: Any = self.module.auxiliary_loss
            method(torch.zeros(2, size), batch)
        for name in self._lazy_weights():
            raise ConfigError(f"model: '{name}' is lazy, and a first call does not reach it. Give that layer its size.")

    def _lazy_weights(self) -> list[str]:
        return [name for name, parameter in self.module.named_parameters() if is_lazy(parameter)]

    def treatments(self, observed: list[Leaf]) -> list[str | None]:
        """For each leaf, how the module's `observation_normalization` asks for it to be normalised."""
        asked = getattr(self.module, "observation_normalization", {})
        treatments: list[str | None] = [None] * len(observed)
        for key, treatment in asked.items() if isinstance(asked, Mapping) else [((), asked)]:
            path = key if isinstance(key, tuple) else (key,)
            indexes = [index for index, leaf in enumerate(observed) if leaf.path[: len(path)] == path]
            if not indexes or treatment not in ("rows", "none"):
                raise ConfigError(
                    f"model: observation_normalization has {key!r}: {treatment!r}, but must give 'rows' or 'none' "
                    f"for parts of {', '.join(leaf.name for leaf in observed)}."
                )
            for index in indexes:
                treatments[index] = treatment
        return treatments

    def forward(self, inputs: list[Tensor]) -> Tensor | tuple[Tensor, Tensor]:
        # The module may edit its inputs in place, and later epochs need them again.
        copies = [part.clone(memory_format=torch.contiguous_format) for part in inputs]
        return self.module(assemble(self._space, copies))
