"""Making the user's calls to a worker's envs."""

import pickle
import traceback
from collections.abc import Callable

import cloudpickle

from ray_a3c.envs.contract import Envs
from ray_a3c.messages import EnvCall


class EnvCaller:
    def __init__(self, envs: Envs, answer: Callable[[int, Exception | None], object]) -> None:
        """`answer` gets the number of each call whose result is awaited, and its error if it raised."""
        self._envs = envs
        self._answer = answer
        self._made: set[int] = set()

    def catch_up(self, calls: tuple[EnvCall, ...]) -> None:
        for call in calls:
            if call.number not in self._made and call.awaiting_result:
                self._answer(call.number, self._try(call))
            elif call.number not in self._made:
                self._envs.call(call.name, *call.arguments)
        self._made = {call.number for call in calls}

    def _try(self, call: EnvCall) -> Exception | None:
        try:
            self._envs.call(call.name, *call.arguments)
        except Exception as error:
            sendable = _sendable(error)
            sendable.add_note(f"In an env of worker {self._envs.spec.first.worker}:\n{traceback.format_exc()}")
            return sendable
        return None


def _sendable(error: Exception) -> Exception:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
