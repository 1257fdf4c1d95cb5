"""The actor-critic network, from raw observations to the env's actions."""

import numpy as np
import torch
from torch import Tensor, nn

from ray_a3c.envs.spaces import leaves
from ray_a3c.errors import ConfigError
from ray_a3c.models.blueprint import Blueprint
from ray_a3c.models.cores import Core
from ray_a3c.models.distributions import ActionDistribution
from ray_a3c.models.encoders import PUBLISHED, ImagesAndVectors, Perceptron, UserEncoder, orthogonal
from ray_a3c.models.inputs import Scaled, image_layout, make_input
from ray_a3c.models.moments import Moments, Statistics


class Network(nn.Module):
    """inputs -> encoder -> core, if any -> policy and value heads.

    A plain perceptron is cheap and learns better unshared, so there the critic has an encoder of its own.
    The heads see the encoder's features beside the core's, so a core never stands in the way of reflexes.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        observed = leaves(blueprint.spaces.observation, "observation")
        model, width = blueprint.model, blueprint.model_kwargs.get("width")
        is_image = [image_layout(leaf) is not None for leaf in observed]
        self.convolves = isinstance(model, str) and model != "mlp" and any(is_image)
        if isinstance(model, str) and model in PUBLISHED and not self.convolves:
            raise ConfigError(f"model '{model}' needs an image, and the observation holds none.")
        self._inputs = [make_input(leaf, blueprint.normalize_observations, self.convolves) for leaf in observed]
        self.inputs = nn.ModuleList(self._inputs)
        examples = self.prepare([torch.from_numpy(np.zeros((1, *leaf.shape), leaf.dtype)) for leaf in observed])

        self.encoder: nn.Module
        if not isinstance(model, str):
            self.encoder = UserEncoder(model, blueprint.spaces.observation, blueprint.model_kwargs)
        elif self.convolves:
            self.encoder = ImagesAndVectors(examples, is_image, model, width)
        else:
            self.encoder = Perceptron(examples, width)
        size = _feature_size(self.encoder, examples)
        self.core = None if blueprint.recurrent == "none" else Core(blueprint.recurrent, size)
        unshared = isinstance(self.encoder, Perceptron) and self.core is None
        self.critic_encoder = Perceptron(examples, width) if unshared else None

        self.distribution = ActionDistribution(blueprint.spaces.action, blueprint.initial_std)
        head_size = size if self.core is None else 2 * size
        self.policy_head = orthogonal(nn.Linear(head_size, self.distribution.size), gain=0.01)
        self.value_head = orthogonal(nn.Linear(head_size, 1), gain=1.0)

    @staticmethod
    def build(blueprint: Blueprint) -> "Network":
        """The same network in every process, with torch's own generator left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(blueprint.seed)
            return Network(blueprint)

    def initial_state(self, count: int) -> Tensor | None:
        return None if self.core is None else self.value_head.weight.new_zeros(count, self.core.state_size)

    def prepare(self, observations: list[Tensor]) -> list[Tensor]:
        return [module.forward(raw) for module, raw in zip(self._inputs, observations, strict=True)]

    def act(
        self, observations: list[Tensor], state: Tensor | None, masks: Tensor | None, noise: Tensor | None
    ) -> tuple[list[Tensor], Tensor | None]:
        """The choices for a batch of raw observations, and the next state. With no noise, greedy ones."""
        features, state = self._features(self.prepare(observations), state)
        distribution = self.distribution
        return distribution.choose(distribution.masked(self.policy_head(features), masks), noise), state

    def value(self, observations: list[Tensor], state: Tensor | None) -> Tensor:
        inputs = self.prepare(observations)
        features = self.critic_encoder(inputs) if self.critic_encoder else self._features(inputs, state)[0]
        return self.value_head(features)[:, 0]

    def unroll(
        self, inputs: list[Tensor], state: Tensor | None, restarted: Tensor, bfloat16: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Policy outputs [T * B, size] and values [T * B] for a rollout's prepared inputs, [T * B, ...]."""
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            features = self.encoder(inputs)
        if self.core is not None and state is not None:
            remembered = self.core.unroll(features.unflatten(0, restarted.shape), state, restarted)
            features = torch.cat([features, remembered.flatten(0, 1)], dim=1)
        critic_features = self.critic_encoder(inputs) if self.critic_encoder else features
        return self.policy_head(features), self.value_head(critic_features)[:, 0]

    def set_statistics(self, statistics: Statistics) -> None:
        for _, name, module in self._normalisers():
            if name in statistics:
                module.set_moments(statistics[name])

    def wanted_statistics(self, known: Statistics) -> dict[str, int]:
        """The statistics that need more observations, each with the index of its leaf."""
        return {name: index for index, name, module in self._normalisers() if module.wants(known.get(name))}

    def measure(self, observations: list[np.ndarray], valid: np.ndarray, known: Statistics) -> Statistics:
        wanted = self.wanted_statistics(known)
        return {name: Moments.of(observations[index][valid]) for name, index in wanted.items()}

    def _normalisers(self) -> list[tuple[int, str, Scaled]]:
        return [
            (index, f"observation.{index}", module)
            for index, module in enumerate(self._inputs)
            if isinstance(module, Scaled) and module.normalise
        ]

    def _features(self, inputs: list[Tensor], state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        features = self.encoder.forward(inputs)
        if state is None or self.core is None:
            return features, None
        remembered, state = self.core.step(features, state)
        return torch.cat([features, remembered], dim=1), state


def _feature_size(encoder: nn.Module, examples: list[Tensor]) -> int:
    try:
        with torch.no_grad():
            features = encoder([torch.cat([example, example]) for example in examples])
    except Exception as error:
        raise ConfigError(f"model: it fails on a batch of observations: {type(error).__name__}: {error}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
        raise ConfigError(f"model: for 2 observations it must give features of shape (2, N), not {found}.")
    return features.shape[1]
