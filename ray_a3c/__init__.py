"""Actor-critic training on Ray. Names load on first use, so importing this waits for no large library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray_a3c.algorithm.objective import Objective
    from ray_a3c.analysis.comparison import compare
    from ray_a3c.analysis.plots import plot
    from ray_a3c.config import Config
    from ray_a3c.envs.context import env_context
    from ray_a3c.errors import ConfigError, TrainingError
    from ray_a3c.inference.evaluation import evaluate
    from ray_a3c.inference.loading import load_policy, make_env
    from ray_a3c.inference.onnx import export
    from ray_a3c.training.trainer import Trainer, resume, train

_MODULES = {
    "Config": "config",
    "ConfigError": "errors",
    "Objective": "algorithm.objective",
    "Trainer": "training.trainer",
    "TrainingError": "errors",
    "compare": "analysis.comparison",
    "env_context": "envs.context",
    "evaluate": "inference.evaluation",
    "export": "inference.onnx",
    "load_policy": "inference.loading",
    "make_env": "inference.loading",
    "plot": "analysis.plots",
    "resume": "training.trainer",
    "train": "training.trainer",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ray_a3c' has no attribute {name!r}")
    return getattr(import_module(f"ray_a3c.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
