"""Action distributions as plain tensor arithmetic: torch's `Distribution` objects cost more than the net.

Each takes its slice of the policy head's outputs, [B, size]. A raw action is what the distribution drew;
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
from ray_a3c.errors import ConfigError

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
        """Noise that turns the most likely action into a sample."""

    @abstractmethod
    def noise_like(self, outputs: Tensor) -> Tensor:
        """The same from torch's generator, for a graph that samples by itself."""

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor: ...

    @abstractmethod
    def log_prob_and_entropy(self, outputs: Tensor, raw_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of the raw actions, and the entropy, both [B]."""

    def to_env(self, raw_actions: Tensor) -> Tensor:
        return raw_actions.reshape(-1, *self._shape).to(self._dtype)

    @abstractmethod
    def env_log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The log-probability, [B], that the env gets these actions, [B, variables]."""

    def probabilities(self, outputs: Tensor) -> Tensor:
        raise ConfigError("Box actions have no list of probabilities. Use log_prob.")


class Categorical(Distribution):
    """`Discrete` and `MultiDiscrete`: independent softmaxes, sampled by the Gumbel-max trick."""

    starts: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        starts, self._sizes = zip(*categories(leaf.space), strict=True)
        self.size = sum(self._sizes)
        self._is_plain = starts == (0,) and self._shape == () and self._dtype == torch.int64
        """An ordinary `Discrete`, which is common enough to be worth its own fast path."""
        self.register_buffer("starts", torch.tensor(starts), persistent=False)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.gumbel(size=shape)

    def noise_like(self, outputs: Tensor) -> Tensor:
        return -(-_uniform_like(outputs).log()).log()

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        logits = outputs if noise is None else outputs + noise
        if len(self._sizes) == 1:
            return logits.argmax(dim=1, keepdim=True)
        return torch.stack([part.argmax(dim=1) for part in logits.split(self._sizes, dim=1)], dim=1)

    def log_prob_and_entropy(self, outputs: Tensor, raw_actions: Tensor) -> tuple[Tensor, Tensor]:
        terms = []
        columns = _split(raw_actions, [1] * len(self._sizes))
        for logits, category in zip(_split(outputs, self._sizes), columns, strict=True):
            log_probs = logits.log_softmax(dim=1)
            terms.append((log_probs.gather(1, category)[:, 0], -(log_probs.exp() * log_probs).sum(dim=1)))
        return _total(terms)

    def to_env(self, raw_actions: Tensor) -> Tensor:
        return raw_actions.view(-1) if self._is_plain else super().to_env(raw_actions + self.starts)

    def env_log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        log_probs, _ = self.log_prob_and_entropy(outputs, actions.long() - self.starts)
        return log_probs.masked_fill(log_probs < FORBIDDEN / 2, -math.inf)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return torch.cat([logits.softmax(dim=1) for logits in _split(outputs, self._sizes)], dim=1)


class Bernoulli(Distribution):
    """`MultiBinary`: independent Bernoulli variables."""

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return random.logistic(size=shape)

    def noise_like(self, outputs: Tensor) -> Tensor:
        uniform = _uniform_like(outputs)
        return (uniform / (1 - uniform)).log()

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return ((outputs if noise is None else outputs + noise) > 0).float()

    def log_prob_and_entropy(self, outputs: Tensor, raw_actions: Tensor) -> tuple[Tensor, Tensor]:
        log_total = softplus(outputs)
        return (raw_actions * outputs - log_total).sum(dim=1), (log_total - outputs.sigmoid() * outputs).sum(dim=1)

    def env_log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        log_probs, _ = self.log_prob_and_entropy(outputs, actions.float())
        return log_probs.masked_fill(((actions != 0) & (actions != 1)).any(dim=1), -math.inf)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid().reshape(-1, *self._shape)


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

    def noise_like(self, outputs: Tensor) -> Tensor:
        return torch.randn_like(outputs)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        return outputs if noise is None else outputs + self.log_std.exp() * noise

    def log_prob_and_entropy(self, outputs: Tensor, raw_actions: Tensor) -> tuple[Tensor, Tensor]:
        deviations = (raw_actions - outputs) * (-self.log_std).exp()
        log_scale = self.log_std.sum() + self.size * math.log(2 * math.pi) / 2
        return -deviations.square().sum(dim=1) / 2 - log_scale, (log_scale + self.size / 2).expand(len(outputs))

    def is_clipped(self, raw_actions: Tensor) -> Tensor:
        actions = self.centre + self.radius * raw_actions
        return (actions < self.low) | (actions > self.high)

    def to_env(self, raw_actions: Tensor) -> Tensor:
        actions = (self.centre + self.radius * raw_actions).maximum(self.low).minimum(self.high)
        return super().to_env(actions if self._dtype.is_floating_point else actions.round())

    def env_log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """A density in the env's units. Clipping gives a bound its whole tail, and rounding an integer its interval."""
        actions, low, high = (part.float() for part in (actions, self.low, self.high))
        mean = (self.centre + self.radius * outputs).float()
        std = (self.radius * self.log_std.exp()).float().clamp(min=1e-30)
        half = 0.0 if self._dtype.is_floating_point else 0.5
        lower = ((actions - half - mean) / std).masked_fill(actions <= low, -math.inf)
        upper = ((actions + half - mean) / std).masked_fill(actions >= high, math.inf)
        # erfc is exact only in the upper tail, so an interval below the mean is mirrored.
        mirrored = lower < -upper
        near = torch.where(mirrored, -upper, lower) / math.sqrt(2)
        far = torch.where(mirrored, -lower, upper) / math.sqrt(2)
        log_probs = ((near.erfc() - far.erfc()) / 2).log()
        if not half:
            log_density = -lower.square() / 2 - std.log() - math.log(2 * math.pi) / 2
            log_probs = torch.where((actions > low) & (actions < high), log_density, log_probs)
        return log_probs.masked_fill((actions < low) | (actions > high), -math.inf).sum(dim=1)


class ActionDistribution(nn.Module):
    """The product of one distribution for each leaf of the action space."""

    maskable: Tensor

    def __init__(self, space: Space, initial_std: float) -> None:
        super().__init__()
        self._parts = [_distribution_of(leaf, initial_std) for leaf in leaves(space, "action")]
        self.parts = nn.ModuleList(self._parts)
        self._sizes = [part.size for part in self._parts]
        self.size = sum(self._sizes)
        self.gaussian = torch.tensor(np.repeat([isinstance(part, Gaussian) for part in self._parts], self._sizes))
        """Which columns of the noise are standard normal. Like the noise, it stays on the CPU."""
        # For each output, its index in a mask that has one more True at its end.
        discrete = np.repeat([isinstance(part, Categorical) for part in self._parts], self._sizes)
        indices = np.where(discrete, discrete.cumsum() - 1, discrete.sum())
        self.register_buffer("maskable", torch.tensor(indices), persistent=False)

    def noise(self, random: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
        parts = [part.noise(random, (*shape, part.size)) for part in self._parts]
        return torch.from_numpy(np.concatenate(parts, axis=-1, dtype=np.float32))

    def noise_like(self, outputs: Tensor) -> Tensor:
        pairs = zip(self._parts, _split(outputs, self._sizes), strict=True)
        return torch.cat([part.noise_like(own) for part, own in pairs], dim=1)

    def masked(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        if masks is None:
            return outputs
        if masks.shape[1] < self.size:
            masks = torch.cat([masks, torch.ones_like(masks[:, :1])], dim=1).index_select(1, self.maskable)
        return outputs.where(masks, FORBIDDEN)

    def sample(self, outputs: Tensor, noise: Tensor | None) -> list[Tensor]:
        """A sample for each leaf, or with no noise its most likely action."""
        if len(self._parts) == 1:
            return [self._parts[0].sample(outputs, noise)]
        noises = [None] * len(self._parts) if noise is None else _split(noise, self._sizes)
        triples = zip(self._parts, _split(outputs, self._sizes), noises, strict=True)
        return [part.sample(own, own_noise) for part, own, own_noise in triples]

    def log_prob_and_entropy(self, outputs: Tensor, raw_actions: list[Tensor]) -> tuple[Tensor, Tensor]:
        triples = zip(self._parts, _split(outputs, self._sizes), raw_actions, strict=True)
        return _total([part.log_prob_and_entropy(own, raw) for part, own, raw in triples])

    def box_actions(self, raw_actions: list[Tensor]) -> Tensor:
        """The `Box` parts of the env's actions, side by side, [B, variables]. There must be one."""
        pairs = zip(self._parts, raw_actions, strict=True)
        return torch.cat(
            [part.to_env(raw).reshape(len(raw), -1) for part, raw in pairs if isinstance(part, Gaussian)], 1
        )

    def saturation(self, raw_actions: list[Tensor]) -> float | None:
        """The share of `Box` actions that were clipped to a bound, if there are such actions."""
        pairs = zip(self._parts, raw_actions, strict=True)
        flags = [part.is_clipped(raw) for part, raw in pairs if isinstance(part, Gaussian)]
        return torch.cat(flags, dim=1).float().mean().item() if flags else None

    def to_env(self, raw_actions: list[Tensor]) -> list[Tensor]:
        if len(self._parts) == 1:
            return [self._parts[0].to_env(raw_actions[0])]
        return [part.to_env(raw) for part, raw in zip(self._parts, raw_actions, strict=True)]

    def env_log_prob(self, outputs: Tensor, actions: list[Tensor]) -> Tensor:
        triples = zip(self._parts, _split(outputs, self._sizes), actions, strict=True)
        terms = [part.env_log_prob(own, action.reshape(own.shape[0], -1)) for part, own, action in triples]
        return sum(terms[1:], terms[0])

    def probabilities(self, outputs: Tensor) -> list[Tensor]:
        return [part.probabilities(own) for part, own in zip(self._parts, _split(outputs, self._sizes), strict=True)]


def _distribution_of(leaf: Leaf, initial_std: float) -> Distribution:
    if isinstance(leaf.space, Box):
        return Gaussian(leaf, initial_std)
    return Bernoulli(leaf) if isinstance(leaf.space, MultiBinary) else Categorical(leaf)


def _uniform_like(outputs: Tensor) -> Tensor:
    return torch.rand_like(outputs).clamp(1e-20, 1 - 1e-7)


def _split(columns: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    return [columns] if len(sizes) == 1 else columns.split(list(sizes), dim=1)


def _total(terms: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    log_probs, entropies = zip(*terms, strict=True)
    return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])
