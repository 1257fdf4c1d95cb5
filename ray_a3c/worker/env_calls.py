"""The user's calls to the envs: a worker makes them, and the learner gathers how a new one went."""

import pickle
import traceback
from collections.abc import Callable

import cloudpickle

from ray_a3c.envs.contract import Envs
from ray_a3c.messages import CallAnswer, EnvCall, WorkerId


class EnvCaller:
    def __init__(self, envs: Envs, answer: Callable[[CallAnswer], object]) -> None:
        self._envs = envs
        self._answer = answer
        self._made: set[int] = set()

    def catch_up(self, calls: tuple[EnvCall, ...]) -> None:
        """Make the calls that are new. Only one that is on trial may fail without failing the worker."""
        for call in calls:
            if call.number not in self._made and call.on_trial:
                self._answer(CallAnswer(call.number, self._try(call)))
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


class CallAnswers:
    """The workers' answers to the newest call."""

    def __init__(self) -> None:
        self._answers: dict[WorkerId, CallAnswer] = {}

    def add(self, worker: WorkerId, answer: CallAnswer) -> bool:
        newest = max(each.number for each in (answer, *self._answers.values()))
        answers = self._answers | {worker: answer}
        self._answers = {sender: each for sender, each in answers.items() if each.number == newest}
        return True

    def of(self, workers: set[WorkerId]) -> CallAnswer | None:
        """A failure as soon as there is one, and a success once all of these workers have answered."""
        failures = [answer for answer in self._answers.values() if answer.error is not None]
        return next(iter(failures or (self._answers.values() if workers <= self._answers.keys() else ())), None)


def _sendable(error: Exception) -> Exception:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
