"""All that is needed to build a network, in a form that needs no torch to make, send or save."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray_a3c.config import Config
from ray_a3c.envs.spaces import Spaces
from ray_a3c.errors import ConfigError, did_you_mean
from ray_a3c.import_paths import NO_PATH, load_callable

BUILT_IN = ("auto", "mlp", "nature", "paper")
Model = str | Callable[..., Any]


@dataclass(frozen=True)
class Blueprint:
    spaces: Spaces
    model: Model
    """A built-in encoder's name, or the user's factory itself."""
    model_kwargs: dict[str, Any]
    recurrent: str
    initial_std: float
    normalize_observations: bool
    seed: int

    @staticmethod
    def of(config: Config, spaces: Spaces) -> "Blueprint":
        return Blueprint(
            spaces,
            resolve_model(config),
            config.model_kwargs,
            config.recurrent,
            config.initial_std,
            config.normalize_observations,
            config.seed,
        )


def is_built_in(model: Model) -> bool:
    return isinstance(model, str) and model.lower() in BUILT_IN


def resolve_model(config: Config) -> Model:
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
