"""The commands that ride on the learner's replies: changed settings, and the user's calls to the envs."""

import itertools
from dataclasses import replace
from typing import Any

from ray_a3c.learner.status import CallResult
from ray_a3c.messages import Commands, EnvCall, WorkerId


class CommandLog:
    """Keeps the commands. A new call awaits the workers' answers, and is then kept or taken back."""

    def __init__(self, calls: dict[str, tuple[Any, ...]]) -> None:
        self._numbers = itertools.count()
        self.current = Commands(calls=tuple(EnvCall(next(self._numbers), *call) for call in calls.items()))
        self._awaited: EnvCall | None = None
        self._answers: dict[WorkerId, Exception | None] = {}

    def change(self, settings: dict[str, Any]) -> None:
        self._publish(settings=self.current.settings | settings)

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> None:
        if self._awaited:  # the user has stopped waiting for it
            self._keep(self._awaited)
        self._awaited = EnvCall(next(self._numbers), name, arguments, awaiting_result=True)
        self._answers = {}
        self._publish(calls=(*self.current.calls, self._awaited))

    def answer(self, worker: WorkerId, number: int, error: Exception | None) -> bool:
        if self._awaited and self._awaited.number == number:
            self._answers[worker] = error
        return True

    def take_result(self, workers: set[WorkerId]) -> CallResult | None:
        """Settle the awaited call, as soon as one worker has failed in it or all of these have made it."""
        if not (call := self._awaited) or not self._answers:
            return None
        error = next((error for error in self._answers.values() if error is not None), None)
        if error is not None:
            self._take_back(call)
        elif workers <= self._answers.keys():
            self._keep(call)
        else:
            return None
        self._awaited = None
        return CallResult(error)

    def _keep(self, call: EnvCall) -> None:
        """Replace the earlier call of this name. The version stays, as only workers that are built later need this."""
        others = [each for each in self.current.calls if each.name != call.name]
        self.current = replace(self.current, calls=(*others, replace(call, awaiting_result=False)))

    def _take_back(self, call: EnvCall) -> None:
        """Drop the call. Some envs may have taken it, so all get the earlier call of its name again."""
        earlier = [each for each in self.current.calls if each is not call]
        renumbered = (replace(each, number=next(self._numbers)) if each.name == call.name else each for each in earlier)
        self._publish(calls=tuple(renumbered))

    def _publish(self, **changes: Any) -> None:
        self.current = replace(self.current, version=self.current.version + 1, **changes)
