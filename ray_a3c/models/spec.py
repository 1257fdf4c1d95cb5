"""All that is needed to build a network, in a form that needs no torch to make, send or save."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ray_a3c.config import Config
from ray_a3c.config.import_paths import NO_PATH, load_callable
from ray_a3c.envs.spaces import Spaces, leaves
from ray_a3c.errors import ConfigError, did_you_mean
from ray_a3c.models.parts.images import image_layout

BUILT_IN = ("auto", "mlp", "nature", "paper")
ModelSetting = str | Callable[..., Any]


@dataclass(frozen=True)
class NetworkSpec:
    spaces: Spaces
    model: ModelSetting
    """A built-in encoder's name, or the user's factory itself."""
    model_kwargs: dict[str, Any]
    recurrent: str
    initial_std: float
    normalize_observations: bool
    seed: int
    robust_statistics: bool = False
    """Whether normalisers leave out outliers, and work at any scale. Those of `recipe: 1` do neither."""
    stacks_are_images: bool = True
    """Whether a built-in encoder convolves stacked colour frames. Older checkpoints have an MLP for them."""
    sharing_agents: int = 1
    """If several agents share the network, it is told which one it plays."""
    centres_rewards: bool = False
    """Whether a large constant may be taken from the rewards, which needs one more head."""
    critic_norm: bool = False
    """Whether the critic's own MLP has LayerNorm and ReLU, which do not saturate as its targets grow."""

    @staticmethod
    def of(config: Config, spaces: Spaces, saved_names: Iterable[str] | None = None) -> "NetworkSpec":
        """`saved_names` are those of the arrays of a checkpoint that the network has to fit."""
        is_new = saved_names is None
        names = {name.removeprefix("weights/") for name in saved_names or ()}
        return NetworkSpec(
            spaces,
            resolve_model(config),
            config.model_kwargs,
            config.recurrent,
            config.initial_std,
            config.normalize_observations,
            config.seed,
            config.recipe > 1,
            is_new or _convolves_stacks(spaces, names),
            centres_rewards=config.recipe > 1 and spaces.agents is None if is_new else "spent_head.bias" in names,
            critic_norm=config.recipe > 2 if is_new else any("critic_encoder.activations." in name for name in names),
        )


def _convolves_stacks(spaces: Spaces, saved_names: Iterable[str]) -> bool:
    """It does if it has more image encoders than the observation has plain images."""
    images = sum(image_layout(leaf) is not None for leaf in leaves(spaces.observation, "observation"))
    return any(name.startswith(f"encoder.images.{images}.") for name in saved_names)


def is_built_in(model: ModelSetting) -> bool:
    return isinstance(model, str) and model.lower() in BUILT_IN


def resolve_model(config: Config) -> ModelSetting:
    model = config.model
    if isinstance(model, str) and is_built_in(model):
        for key, value in config.model_kwargs.items():
            if key != "width" or type(value) is not int or value < 1:
                raise ConfigError(
                    f"model_kwargs: the built-in encoders take a whole number 'width', not {key}={value!r}."
                )
        return model.lower()
    if isinstance(model, str) and model.isidentifier() and not model.startswith(NO_PATH):
        hint = did_you_mean(model, BUILT_IN)
        raise ConfigError(f"model should be {', '.join(BUILT_IN)} or module:factory, not '{model}'.{hint}")
    return load_callable(model, "model")
