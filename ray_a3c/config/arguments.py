"""The values in `env_kwargs` and `model_kwargs`, to and from what YAML can hold.

A type that YAML lacks is written as a mapping, such as `{<tuple>: [5, 5]}`, which any YAML reader can open.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.config.import_paths import NO_PATH
from ray_a3c.config.yaml_io import MAX_DEPTH, MAX_VALUES
from ray_a3c.errors import ConfigError

_MARKERS = ("<tuple>", "<path>", "<dict>", "<numpy>")


def placeholder(value: Any) -> str:
    """The text that is saved in place of a value that YAML cannot hold."""
    return f"{NO_PATH} {type(value).__name__}"


def encode_argument(value: Any) -> Any:
    try:
        return _encode(value, depth=2)  # it stands in the file's mapping, and then in the setting's
    except TypeError:
        return placeholder(value)


def _encode(value: Any, depth: int) -> Any:
    """Encode a value, or raise `TypeError`. Types must match exactly, as a subclass would come back as its base."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if depth + 3 > MAX_DEPTH:
        raise TypeError
    if kind is list:
        return [_encode(item, depth + 1) for item in value]
    if kind is tuple:
        return {"<tuple>": _encode(list(value), depth + 1)}
    if kind is dict and all(type(key) in (str, int) and key not in _MARKERS for key in value):
        return {key: _encode(item, depth + 1) for key, item in value.items()}
    if kind is dict:
        return {"<dict>": _encode([list(pair) for pair in value.items()], depth + 1)}
    if kind is type(Path()):
        return {"<path>": str(value)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufU":
        shape = list(value.shape) if kind is np.ndarray else None
        values = _encode(np.ravel(value)[: MAX_VALUES + 1].tolist(), depth + 2)  # any more would be too many too
        return {"<numpy>": {"dtype": str(value.dtype), "shape": shape, "values": values}}
    raise TypeError


def decode_arguments(value: Any, location: str) -> Any:
    try:
        return _decode(value)
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise ConfigError(f"{location}: a {' or '.join(_MARKERS)} is not valid ({error}).") from None


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("<tuple>", list() as items)]:
            return tuple(_decode(items))
        case [("<dict>", pairs)]:
            return dict(_decode(pairs))
        case [("<path>", text)]:
            return Path(text)
        case [("<numpy>", fields)]:
            array = np.array(fields["values"], fields["dtype"])
            return array[0] if fields["shape"] is None else array.reshape(fields["shape"])
    return {key: _decode(item) for key, item in value.items()}
