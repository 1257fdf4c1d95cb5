"""What the user has told a run besides its settings. It outlives a rollback, and a resume reads it from the record."""

import contextlib
import json
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from ray_a3c.config.arguments import decode_arguments, encode_argument
from ray_a3c.config.files import is_placeholder, plain
from ray_a3c.config.yaml_io import parse, to_yaml
from ray_a3c.errors import ConfigError
from ray_a3c.messages import EnvCall

MAX_STATE_BYTES = 1_000_000
MAX_COLUMNS = 200


class Steering:
    def __init__(self, record: dict[str, Any]) -> None:
        saved = record.get("steering", {})
        self.state: dict[str, Any] = saved.get("state", {})
        self.columns: dict[str, float] = saved.get("columns", {})
        self._arguments: dict[str, str] = saved.get("calls", {})
        """By method name, oldest first, as YAML. JSON would turn keys that are numbers into text."""
        self.calls = tuple(
            EnvCall(number, name, _decoded(text)) for number, (name, text) in enumerate(self._arguments.items())
        )
        self._next_number = len(self.calls)
        self._state_text = json.dumps(self.state)

    def to_record(self) -> dict[str, Any]:
        with contextlib.suppress(ConfigError):  # the caller hears of that, and the weights are saved all the same
            self.accept_state()
        return {"steering": {"state": json.loads(self._state_text), "columns": self.columns, "calls": self._arguments}}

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
        """Returns the columns whose values have changed."""
        columns = {f"custom/{name}": _number(name, value) for name, value in values.items()}
        if len(self.columns | columns) > MAX_COLUMNS:
            raise ConfigError(f"log takes at most {MAX_COLUMNS} names in a run.")
        changed = {name: value for name, value in columns.items() if self.columns.get(name) != value}
        self.columns = self.columns | changed
        return changed

    def new_call(self, name: str, arguments: tuple[Any, ...]) -> EnvCall:
        if not isinstance(name, str):
            raise ConfigError(f"call_envs takes the name of a method, not {name!r}.")
        return EnvCall(self._number(), name, _decoded(_encoded(arguments)), on_trial=True)

    def keep(self, call: EnvCall) -> None:
        self.calls = (*(each for each in self.calls if each.name != call.name), replace(call, on_trial=False))
        earlier = {name: text for name, text in self._arguments.items() if name != call.name}
        self._arguments = earlier | {call.name: _encoded(call.arguments)}

    def take_back(self, call: EnvCall) -> None:
        """Some envs may have taken a call that others refused, so all get the earlier call of its name again."""
        self.calls = tuple(
            replace(each, number=self._number()) if each.name == call.name else each for each in self.calls
        )

    def _number(self) -> int:
        self._next_number += 1
        return self._next_number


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
