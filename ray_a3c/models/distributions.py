"""Action distributions as plain tensor arithmetic: torch's `Distribution` objects cost more than the net.

Each takes its slice of the policy head's outputs, [B, size]. A choice is what the distribution drew;
`to_env` turns it into the action that the env gets.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn
from torch.nn.functional import softplus

from ray_a3c.envs.spaces import Leaf, categories, leaves

FORBIDDEN = -1e9
"""The logit of a masked action. Minus infinity would make the entropy NaN."""


class Distribution(nn.Module, ABC):
    size: int

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self._shape = leaf.shape
        self._dtype = torch.from_numpy(np.zeros(0, leaf.space.dtype)).dtype
        self.size = math.prod(leaf.shape)

    @abstractmethod
    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Noise that turns the most likely choice into a sample."""

    @abstractmethod
    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor: ...

    @abstractmethod
    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of the choices, and the entropy, both [B]."""

    def to_env(self, choices: Tensor) -> Tensor:
        return choices.reshape(-1, *self._shape).to(self._dtype)


class Categorical(Distribution):
    """`Discrete` and `MultiDiscrete`: independent softmaxes, sampled by the Gumbel-max trick."""

    starts: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        starts, self._sizes = zip(*categories(leaf.space), strict=True)
        self.size = sum(self._sizes)
        self._is_plain = starts == (0,) and self._shape == () and self._dtype == torch.int64
        """An ordinary `Discrete`, which is common enough to be worth its own short path."""
        self.register_buffer("starts", torch.tensor(starts), persistent=False)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.gumbel(size=shape)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        scores = outputs if noise is None else outputs + noise
        if len(self._sizes) == 1:
            return scores.argmax(dim=1, keepdim=True)
        return torch.stack([part.argmax(dim=1) for part in scores.split(self._sizes, dim=1)], dim=1)

    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        scores = []
        for logits, choice in zip(_split(outputs, self._sizes), _split(choices, [1] * len(self._sizes)), strict=True):
            logs = logits.log_softmax(dim=1)
            scores.append((logs.gather(1, choice)[:, 0], -(logs.exp() * logs).sum(dim=1)))
        return _total(scores)

    def to_env(self, choices: Tensor) -> Tensor:
        return choices.view(-1) if self._is_plain else super().to_env(choices + self.starts)


class Bernoulli(Distribution):
    """`MultiBinary`: independent coins."""

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.logistic(size=shape)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return ((outputs if noise is None else outputs + noise) > 0).float()

    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        log_total = softplus(outputs)
        return (choices * outputs - log_total).sum(dim=1), (log_total - outputs.sigmoid() * outputs).sum(dim=1)


class Gaussian(Distribution):
    """`Box`: -1 and 1 stand for the bounds where both are finite, and the env's action is clipped to them."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, leaf: Leaf, initial_std: float) -> None:
        super().__init__(leaf)
        assert isinstance(leaf.space, Box)
        self.log_std = nn.Parameter(torch.full((self.size,), math.log(initial_std)))
        low, high = (bound.ravel().astype(np.float64) for bound in (leaf.space.low, leaf.space.high))
        bounded = (np.abs(low) < 1e9) & (np.abs(high) < 1e9)  # the type's largest value also means "no bound"
        safe_low, safe_high = np.where(bounded, low, 0), np.where(bounded, high, 0)
        centre = np.where(bounded, (safe_low + safe_high) / 2, np.clip(0, low, high))
        radius = np.where(bounded, (safe_high - safe_low) / 2, 1)
        exact = torch.float32 if self._dtype == torch.float32 else torch.float64
        for name, value in {"centre": centre, "radius": radius, "low": low, "high": high}.items():
            self.register_buffer(name, torch.tensor(value, dtype=exact), persistent=False)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.standard_normal(shape)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return outputs if noise is None else outputs + self.log_std.exp() * noise

    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        deviations = (choices - outputs) * (-self.log_std).exp()
        log_scale = self.log_std.sum() + self.size * math.log(2 * math.pi) / 2
        return -deviations.square().sum(dim=1) / 2 - log_scale, (log_scale + self.size / 2).expand(len(outputs))

    def to_env(self, choices: Tensor) -> Tensor:
        actions = (self.centre + self.radius * choices).maximum(self.low).minimum(self.high)
        return super().to_env(actions if self._dtype.is_floating_point else actions.round())


class ActionDistribution(nn.Module):
    """The product of one distribution for each leaf of the action space."""

    maskable: Tensor

    def __init__(self, space: Space, initial_std: float) -> None:
        super().__init__()
        self._parts = [_distribution_of(leaf, initial_std) for leaf in leaves(space, "action")]
        self.parts = nn.ModuleList(self._parts)
        self._sizes = [part.size for part in self._parts]
        self.size = sum(self._sizes)
        # For each output, its place in a mask that has one more True at its end.
        discrete = np.repeat([isinstance(part, Categorical) for part in self._parts], self._sizes)
        places = np.where(discrete, discrete.cumsum() - 1, discrete.sum())
        self.register_buffer("maskable", torch.tensor(places), persistent=False)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
        parts = [part.noise(random, (*shape, part.size)) for part in self._parts]
        return torch.from_numpy(np.concatenate(parts, axis=-1, dtype=np.float32))

    def masked(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        if masks is None:
            return outputs
        allowed = torch.cat([masks, torch.ones_like(masks[:, :1])], dim=1).index_select(1, self.maskable)
        return outputs.masked_fill(~allowed, FORBIDDEN)

    def choose(self, outputs: Tensor, noise: Tensor | None) -> list[Tensor]:
        """A sample for each leaf, or with no noise its most likely choice."""
        if len(self._parts) == 1:
            return [self._parts[0].choose(outputs, noise)]
        noises = [None] * len(self._parts) if noise is None else _split(noise, self._sizes)
        triples = zip(self._parts, _split(outputs, self._sizes), noises, strict=True)
        return [part.choose(own, own_noise) for part, own, own_noise in triples]

    def score(self, outputs: Tensor, choices: list[Tensor]) -> tuple[Tensor, Tensor]:
        triples = zip(self._parts, _split(outputs, self._sizes), choices, strict=True)
        return _total([part.score(own, chosen) for part, own, chosen in triples])

    def to_env(self, choices: list[Tensor]) -> list[Tensor]:
        if len(self._parts) == 1:
            return [self._parts[0].to_env(choices[0])]
        return [part.to_env(chosen) for part, chosen in zip(self._parts, choices, strict=True)]


def _distribution_of(leaf: Leaf, initial_std: float) -> Distribution:
    if isinstance(leaf.space, Box):
        return Gaussian(leaf, initial_std)
    return Bernoulli(leaf) if isinstance(leaf.space, MultiBinary) else Categorical(leaf)


def _split(columns: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    return [columns] if len(sizes) == 1 else columns.split(list(sizes), dim=1)


def _total(scores: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    log_probabilities, entropies = zip(*scores, strict=True)
    return sum(log_probabilities[1:], log_probabilities[0]), sum(entropies[1:], entropies[0])
