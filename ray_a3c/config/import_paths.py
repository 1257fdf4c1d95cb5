"""Turning `module:name` into the object that it names, and back."""

import os
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any

from ray_a3c.errors import ConfigError, did_you_mean

NO_PATH = "<no import path>"


def import_user_module(name: str, setting: str) -> ModuleType:
    """Import a module that is installed or lies in the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return import_module(name)
    except Exception as error:
        raise ConfigError(f"{setting}: importing '{name}' failed: {type(error).__name__}: {error}") from error


def load_callable(target: str | Callable[..., Any], setting: str) -> Callable[..., Any]:
    """The callable that `module:name` or `module.name` names. A callable stands for itself."""
    if callable(target):
        return target
    if target.startswith(NO_PATH):
        name = target.removeprefix(NO_PATH).strip()
        raise ConfigError(f"the run's {setting}, '{name}', has no import path. Pass it again in Python: {setting}=...")
    module_name, _, name = target.rpartition(":" if ":" in target else ".")
    if not module_name:
        raise ConfigError(f"{setting}: '{target}' is not an import path. Write it as module:name.")
    module = import_user_module(module_name, setting)
    found = _look_up(module, name)
    if not callable(found):
        hint = did_you_mean(name, dir(module))
        raise ConfigError(f"{setting}: module '{module_name}' has no class or function '{name}'.{hint}")
    return found


def import_path(target: str | Callable[..., Any]) -> str:
    """The text by which another process finds `target`, or a marker that `load_callable` explains."""
    if isinstance(target, str):
        return target
    module = getattr(target, "__module__", "__main__")
    name = getattr(target, "__qualname__", type(target).__name__)
    if module != "__main__" and _look_up(sys.modules.get(module), name) is target:
        return f"{module}:{name}"
    return f"{NO_PATH} {name}"


def _look_up(module: ModuleType | None, dotted_name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), dotted_name.split("."), module)
