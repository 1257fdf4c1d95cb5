"""Actor-critic training on Ray. Names load on first use, so importing this waits for no large library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_a3c.config import Config
    from ray_a3c.envs.context import env_context
    from ray_a3c.errors import ConfigError, TrainingError
    from ray_a3c.evaluation import evaluate
    from ray_a3c.loading import load_policy, make_env
    from ray_a3c.onnx_export import export
    from ray_a3c.runs.plots import plot
    from ray_a3c.trainer import Trainer
    from ray_a3c.training import resume, train

__all__ = [
    "Config",
    "ConfigError",
    "Trainer",
    "TrainingError",
    "env_context",
    "evaluate",
    "export",
    "load_policy",
    "make_env",
    "plot",
    "resume",
    "train",
]

_HOMES = {
    "Config": "config",
    "ConfigError": "errors",
    "Trainer": "trainer",
    "TrainingError": "errors",
    "env_context": "envs.context",
    "evaluate": "evaluation",
    "export": "onnx_export",
    "load_policy": "loading",
    "make_env": "loading",
    "plot": "runs.plots",
    "resume": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ray_a3c' has no attribute {name!r}")
    return getattr(import_module(f"ray_a3c.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
