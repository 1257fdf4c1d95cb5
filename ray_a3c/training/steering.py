"""The user's state, columns and calls to the envs. They outlive a rollback, and checkpoints keep them for a resume."""

import contextlib
import json
import numbers
from typing import Any

import numpy as np

from ray_a3c.config.arguments import decode_arguments, encode_argument
from ray_a3c.config.files import is_placeholder, plain
from ray_a3c.config.yaml_io import parse, to_yaml
from ray_a3c.errors import ConfigError
from ray_a3c.runs.checkpoint_format import SavedSteering

MAX_STATE_BYTES = 1_000_000
MAX_COLUMNS = 200


class Steering:
    def __init__(self, saved: SavedSteering | None) -> None:
        self.state, self.columns, self._calls = saved or SavedSteering({}, {}, {})
        self._state_text = json.dumps(self.state)

    @property
    def calls(self) -> dict[str, tuple[Any, ...]]:
        """By method name, oldest first, the arguments of the newest call."""
        return {name: _decoded(text) for name, text in self._calls.items()}

    def saved(self) -> SavedSteering:
        with contextlib.suppress(ConfigError):  # the caller hears of that, and the weights are saved all the same
            self.accept_state()
        return SavedSteering(json.loads(self._state_text), self.columns, self._calls)

    def accept_state(self) -> None:
        """Refuse a state that would not come back as it is."""
        if not (self.state or self._state_text != "{}"):
            return
        try:
            values = plain(self.state)
            text = json.dumps(values)
            fits = not is_placeholder(values) and plain(json.loads(text)) == values and len(text) <= MAX_STATE_BYTES
        except RecursionError:
            fits = False
        if not fits:
            raise ConfigError(
                "trainer.state must be JSON of at most 1 MB: numbers, text, lists, and dicts whose keys are text."
            )
        self._state_text = text

    def log(self, values: dict[str, Any]) -> dict[str, float]:
        """Set the user's columns, and return those whose values have changed."""
        columns = {f"custom/{name}": _number(name, value) for name, value in values.items()}
        if len(self.columns | columns) > MAX_COLUMNS:
            raise ConfigError(f"log takes at most {MAX_COLUMNS} names in a run.")
        changed = {name: value for name, value in columns.items() if self.columns.get(name) != value}
        self.columns = self.columns | changed
        return changed

    def keep_call(self, name: str, arguments: tuple[Any, ...]) -> None:
        self._calls.pop(name, None)
        self._calls[name] = _encoded(arguments)


def checked_arguments(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments of a call to the envs, as a resume would bring them back."""
    if not isinstance(name, str):
        raise ConfigError(f"call_envs takes the name of a method, not {name!r}.")
    return _decoded(_encoded(arguments))


def _number(name: str, value: Any) -> float:
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise ConfigError(f"log takes numbers, but {name} is a {type(value).__name__}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _encoded(arguments: tuple[Any, ...]) -> str:
    encoded = encode_argument(list(arguments))
    if is_placeholder(encoded):
        raise ConfigError(
            "the arguments of call_envs are saved for a resume, so they must be numbers, text, paths or numpy arrays, "
            "or lists, tuples and dicts of those."
        )
    return to_yaml({"arguments": encoded})


def _decoded(text: str) -> tuple[Any, ...]:
    source = "what call_envs was given"
    return tuple(decode_arguments(parse(text.encode(), source)["arguments"], source))
