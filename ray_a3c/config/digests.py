"""Telling apart the arguments and callables that config.yaml cannot hold, and shows only by their names."""

import hashlib
import pickle
import random
import types
from typing import Any

import numpy as np

from ray_a3c.config.import_paths import NO_PATH, import_path
from ray_a3c.config.settings import ARGUMENTS, Config, settings_with


def digests(config: Config) -> dict[str, str]:
    """A digest of each argument that is an object, as `SETTING.NAME`, and of each setting whose code has no path."""
    parts = {
        f"{key}.{name}": value
        for key in settings_with(ARGUMENTS)
        for name, value in getattr(config, key).items()
        if not isinstance(value, int | float | None) and not (isinstance(value, str) and len(value) < 100)
    }
    for key in ("env", "model", "wrappers", "opponent", "eval_opponent"):
        code = getattr(config, key)
        if any(each and import_path(each).startswith(NO_PATH) for each in (code if key == "wrappers" else [code])):
            parts[key] = code
    return {name: digest for name, value in parts.items() if (digest := _digest(value))}


def _digest(value: Any) -> str | None:
    checksum = hashlib.sha256()
    try:
        _ContentPickler(types.SimpleNamespace(write=checksum.update), protocol=5).dump(value)
    except Exception:  # the user's objects may refuse in any way
        return None
    return checksum.hexdigest()[:12]


class _ContentPickler(pickle.Pickler):
    """Writes the same bytes for the same content in every process. They are never read."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return str, ("generator",)
        if isinstance(value, types.ModuleType):
            return str, (value.__name__,)
        if not isinstance(value, type | types.FunctionType) or not import_path(value).startswith(NO_PATH):
            return NotImplemented
        if isinstance(value, type):
            return str, (value.__qualname__,)
        code, scope = value.__code__, value.__globals__
        constants = [each for each in code.co_consts if not isinstance(each, types.CodeType | frozenset)]
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [scope[name] for name in code.co_names if name in scope]
        return str, (code.co_code,), (code.co_names, constants, captured, used, value.__defaults__)

    def persistent_id(self, value: Any) -> Any:
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None
