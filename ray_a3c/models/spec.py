"""All that is needed to build a network, in a form that needs no torch to make, send or save."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray_a3c.config import Config
from ray_a3c.config.import_paths import NO_PATH, load_callable
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError, did_you_mean

BUILT_IN = ("auto", "mlp", "nature", "paper")
ModelSetting = str | Callable[..., Any]


@dataclass(frozen=True)
class Architecture:
    """The choices in a network that no setting makes. A checkpoint states them, and a stored network keeps its own."""

    centres_rewards: bool
    """Whether it has the head that `Policy.value` needs once a constant is subtracted from the rewards."""
    convolves_stacks: bool = True
    """Whether a built-in encoder takes stacked colour frames as an image, and not as a vector."""
    critic_layer_norm: bool = True
    """Whether a critic's own MLP has LayerNorm and ReLU, which unlike tanh do not saturate as the returns grow."""
    clip: float | None = 10.0
    """If given, vectors are normalised in float32 and clipped to this. With None, large values are compressed."""
    scales_channels: bool = False
    """Whether each channel of an image has a scale of its own."""
    epsilon: float = 0.0
    relative_epsilon: float = 0.0
    """A variance is raised by `epsilon` and by the square of this times the mean. With 0, a constant is ignored."""


@dataclass(frozen=True)
class NetworkSpec:
    config: Config
    spaces: Spaces
    model: ModelSetting
    """A built-in encoder's name, or the user's factory itself."""
    architecture: Architecture
    seed: int
    sharing_agents: int = 1
    """If several agents share the network, it is told which one it plays."""

    @staticmethod
    def of(config: Config, spaces: Spaces, stored: Architecture | None = None) -> "NetworkSpec":
        """`stored` is the architecture of a checkpoint that the network has to fit."""
        centres_rewards = config.normalize_rewards and spaces.agents is None
        architecture = stored or Architecture(centres_rewards, clip=None, scales_channels=True)
        return NetworkSpec(config, spaces, resolve_model(config), architecture, config.seed)


def is_built_in(model: ModelSetting) -> bool:
    return isinstance(model, str) and model.lower() in BUILT_IN


def resolve_model(config: Config) -> ModelSetting:
    model = config.model
    if isinstance(model, str) and is_built_in(model):
        for key, value in config.model_kwargs.items():
            if key != "width" or type(value) is not int or value < 1:
                raise ConfigError(f"model_kwargs: built-in encoders take a whole number 'width', not {key}={value!r}.")
        return model.lower()
    if isinstance(model, str) and model.isidentifier() and not model.startswith(NO_PATH):
        hint = did_you_mean(model, BUILT_IN)
        raise ConfigError(f"model should be {', '.join(BUILT_IN)} or module:factory, not '{model}'.{hint}")
    return load_callable(model, "model")
