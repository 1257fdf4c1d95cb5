"""The actor-critic network, from raw observations to the env's actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from ray_a3c.envs.isolation import global_generators
from ray_a3c.envs.spaces import Leaf, categories, image_layout, leaves
from ray_a3c.errors import ConfigError
from ray_a3c.models.parts.cores import Core
from ray_a3c.models.parts.distributions import ActionDistribution
from ray_a3c.models.parts.encoders import (
    MLP,
    PUBLISHED,
    AgentModulation,
    ImagesAndVectors,
    UserEncoder,
    dense,
    require_memory,
)
from ray_a3c.models.parts.inputs import IMAGE_SAMPLES, Pixels, Scaled, SharedRows, make_input
from ray_a3c.models.spec import ModelSetting, NetworkSpec
from ray_a3c.models.statistics import Moments, Statistics, winsorized
from ray_a3c.models.value_units import ValueUnits

LEAST_WEIGHTS_PER_CATEGORY = 8


class Network(nn.Module):
    """inputs -> encoder -> recurrent core, if any -> policy and value heads.

    A plain MLP is cheap and learns better unshared, so there the critic has an encoder of its own.
    The heads see the encoder's features beside the core's, a skip connection that keeps a reactive policy easy.

    Inputs are the observation's leaves, then the agent's identity if several share the network, and then the leaves
    of a central critic's state. Acting does without the last.
    """

    policy_head: nn.Linear
    """Absent if the user's encoder gives the policy's outputs itself."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        config = spec.config
        self.spaces = spec.spaces
        observed = leaves(spec.spaces.observation, "observation")
        architecture = spec.architecture
        model, width = spec.model, config.model_kwargs.get("width")
        is_image = [image_layout(leaf, architecture.convolves_stacks) is not None for leaf in observed]
        self.convolves = isinstance(model, str) and model != "mlp" and any(is_image)
        if isinstance(model, str) and model in PUBLISHED and not self.convolves:
            raise ConfigError(f"model '{model}' needs an image, and the observation holds none.")
        for leaf in (*observed, *leaves(spec.spaces.action, "action")):
            require_memory(LEAST_WEIGHTS_PER_CATEGORY * sum(size for _, size in categories(leaf.space)))
        own = None if isinstance(model, str) else UserEncoder(model, spec.spaces.observation, config.model_kwargs)
        treatments = [None] * len(observed) if own is None else own.treatments(observed)
        self._inputs = [
            make_input(leaf, config.normalize_observations, architecture, self.convolves and image, treatment)
            for leaf, image, treatment in zip(observed, is_image, treatments, strict=True)
        ]
        self.takes_identity = spec.sharing_agents > 1
        identity = leaves(Discrete(spec.sharing_agents), "agent") if self.takes_identity else []
        central = [] if spec.spaces.state is None else leaves(spec.spaces.state, "state")
        self._inputs += [
            make_input(leaf, config.normalize_observations, architecture, _is_image(leaf, model))
            for leaf in identity + central
        ]
        self.actor_inputs = len(observed) + len(identity)
        self.inputs = nn.ModuleList(self._inputs)
        blanks = [np.zeros((1, *leaf.shape), leaf.dtype) for leaf in observed + identity + central]
        examples = self.prepare(list(map(torch.from_numpy, blanks)))

        self.encoder: nn.Module
        if own is not None:
            self.encoder = own
        elif self.convolves:
            self.encoder = ImagesAndVectors(examples, is_image, str(model), width)
        else:
            self.encoder = MLP(examples[: self.actor_inputs], width)
        is_mlp = isinstance(self.encoder, MLP)
        self._encoder_inputs = self.actor_inputs if is_mlp else len(observed)
        size, own_outputs = _try_encoder(self.encoder, examples[: self._encoder_inputs])
        self.modulation = AgentModulation(spec.sharing_agents, size) if identity and not is_mlp else None
        self.core = None if config.recurrent == "none" else Core(config.recurrent, size)

        # A critic that shares the actor's features needs an encoder only for a central state.
        self.shares_features = not is_mlp or self.core is not None
        self._critic_inputs = slice(len(observed) if self.shares_features else 0, None)
        self.critic_encoder: nn.Module | None = None
        critic_size = 0
        if central or not self.shares_features:
            images = [False] * self.actor_inputs + [_is_image(leaf, model) for leaf in central]
            seen, images = examples[self._critic_inputs], images[self._critic_inputs]
            width = width if own is None else None
            if any(images):
                self.critic_encoder = ImagesAndVectors(seen, images, "auto", width)
            else:
                self.critic_encoder = MLP(seen, width, architecture.critic_layer_norm)
            critic_size, _ = _try_encoder(self.critic_encoder, seen)

        self.distribution = ActionDistribution(spec.spaces.action, config.initial_std)
        head_size = size if self.core is None else 2 * size
        if own is not None:
            own.initialise(examples[: self._encoder_inputs], size, self.distribution, spec.spaces.action)
        if own_outputs is None:
            self.policy_head = dense(head_size, self.distribution.size, gain=0.01)
        else:
            _check_own_outputs(own_outputs, self.distribution.size, config.recurrent)
        # Before the first reward, a random critic would make advantages out of nothing. Image networks keep a random
        # head, as Pong has not been shown to learn as well without it.
        self.value_head = dense(self.shares_features * head_size + critic_size, 1, gain=float(self.convolves))
        self.elapsed_head = dense(self.value_head.in_features, 1, gain=0.0) if architecture.centres_rewards else None
        """It predicts `elapsed` of `ValueUnits`, only so that `Policy.value` can give the env's units."""

    @staticmethod
    def build(spec: NetworkSpec) -> "Network":
        """Build the same float32 network in every process. The global generators and default dtype are not changed."""
        callers_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            with global_generators(spec.seed):
                torch.default_generator.manual_seed(spec.seed)
                return Network(spec)
        finally:
            torch.set_default_dtype(callers_dtype)

    def users_auxiliary_loss(self) -> Callable[..., Any] | None:
        return getattr(self.encoder.module, "auxiliary_loss", None) if isinstance(self.encoder, UserEncoder) else None

    def initial_state(self, count: int) -> Tensor | None:
        return None if self.core is None else self.value_head.weight.new_zeros(count, self.core.state_size)

    def prepare(self, observations: list[Tensor]) -> list[Tensor]:
        return [module.forward(raw) for module, raw in zip(self._inputs, observations, strict=False)]

    def policy(
        self, observations: list[Tensor], state: Tensor | None, masks: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The distribution's masked logits or means for a batch of raw observations, and the next state."""
        features, outputs, state = self._features(self.prepare(observations[: self.actor_inputs]), state)
        return self.distribution.masked(self.policy_head(features) if outputs is None else outputs, masks), state

    def value(self, observations: list[Tensor], state: Tensor | None, units: ValueUnits | None = None) -> Tensor:
        """The values of raw observations, [B]: in the critic's normalised units, or with `units` in the env's."""
        if len(observations) < len(self._inputs):
            raise ConfigError("this policy has no value for an observation alone: its central critic needs the state.")
        inputs = self.prepare(observations)
        features = self._critic_features(inputs, self._features(inputs, state)[0] if self.shares_features else None)
        values = self.value_head(features)[:, 0]
        if units is None:
            return values
        elapsed = self.elapsed_head(features)[:, 0] if self.elapsed_head and units.offset_return else 0.0
        return units.scale * values + units.offset_return * (1 - elapsed)

    def encode(self, inputs: list[Tensor], bfloat16: bool = False) -> tuple[Tensor, Tensor | None]:
        """The encoder's features, and its own policy outputs if it gives them."""
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return self._encode(inputs)

    def decode(
        self, inputs: list[Tensor], features: Tensor, outputs: Tensor | None, state: Tensor | None, restarted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run any core, and return the policy's outputs and the features that the critic's heads take."""
        if self.core is not None and state is not None:
            core_outputs = self.core.unroll(features.unflatten(0, restarted.shape), state, restarted)
            features = torch.cat([features, core_outputs.flatten(0, 1)], dim=1)
        return self.policy_head(features) if outputs is None else outputs, self._critic_features(inputs, features)

    def set_statistics(self, statistics: Statistics) -> None:
        for index, module in self._normalisers().items():
            if index in statistics.observations:
                module.set_moments(statistics.observations[index])

    def leaves_to_measure(self, known: Statistics) -> list[int]:
        """The indexes of the leaves whose statistics need more observations."""
        return [index for index, module in self._normalisers().items() if module.wants(known.observations.get(index))]

    def measure(self, observations: list[np.ndarray], valid: np.ndarray, known: Statistics) -> Statistics:
        """The statistics of the `valid` observations, for the leaves that need more."""
        measured = {}
        for index in self.leaves_to_measure(known):
            module = self._inputs[index]
            samples = observations[index][valid]
            if isinstance(module, SharedRows):
                samples = samples.reshape(-1, *module.row_shape)
            earlier = known.observations.get(index)
            if not isinstance(module, Pixels):
                measured[index] = Moments.of_readings(winsorized(samples, earlier))
            else:  # after its first samples, it only waits for a constant channel to change
                measured[index] = Moments.of(samples[::17] if earlier and earlier.count >= IMAGE_SAMPLES else samples)
        return Statistics(observations=measured)

    def _normalisers(self) -> dict[int, Scaled]:
        return {index: each for index, each in enumerate(self._inputs) if isinstance(each, Scaled) and each.normalise}

    def _encode(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        features, outputs = _with_outputs(self.encoder.forward(inputs[: self._encoder_inputs]))
        return features if self.modulation is None else self.modulation(features, inputs[self._encoder_inputs]), outputs

    def _critic_features(self, inputs: list[Tensor], features: Tensor | None) -> Tensor:
        if self.critic_encoder is not None:
            own = self.critic_encoder(inputs[self._critic_inputs])
            features = torch.cat([features, own], dim=1) if self.shares_features and features is not None else own
        assert features is not None
        return features

    def _features(self, inputs: list[Tensor], state: Tensor | None) -> tuple[Tensor, Tensor | None, Tensor | None]:
        features, outputs = self._encode(inputs)
        if state is None or self.core is None:
            return features, outputs, None
        core_outputs, state = self.core.step(features, state)
        return torch.cat([features, core_outputs], dim=1), outputs, state


def _is_image(leaf: Leaf, model: ModelSetting) -> bool:
    return model != "mlp" and image_layout(leaf, stacks=True) is not None


def _with_outputs(encoded: Any) -> tuple[Any, Any]:
    """An encoder's features, and its own policy outputs if it gives them."""
    return encoded if isinstance(encoded, tuple) and len(encoded) == 2 else (encoded, None)


def _try_encoder(encoder: nn.Module, examples: list[Tensor]) -> tuple[int, Any]:
    """The number of features, and the encoder's own policy outputs for two observations."""
    try:
        with torch.no_grad():
            features, outputs = _with_outputs(encoder([torch.cat([example, example]) for example in examples]))
    except Exception as error:
        raise ConfigError(f"model: it fails on a batch of observations: {type(error).__name__}: {error}") from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        raise ConfigError(f"model: for 2 observations it must give features of shape (2, N), not {_kind(features)}.")
    return features.shape[1], outputs


def _check_own_outputs(outputs: Any, size: int, recurrent: str) -> None:
    if not isinstance(outputs, Tensor) or outputs.shape != (2, size):
        raise ConfigError(
            f"model: for 2 observations, the outputs in (features, outputs) must have shape (2, {size}), "
            f"one for each logit or mean of the actions, not {_kind(outputs)}."
        )
    if recurrent != "none":
        raise ConfigError(
            "model: an encoder's own outputs come before the recurrent core, so the policy would remember nothing. "
            "Return features alone, or leave recurrent out."
        )


def _kind(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
