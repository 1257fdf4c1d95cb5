"""How a busy worker shows that it is alive, and which env call it is in."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import ray

from ray_a3c.envs.contract import CallWatch
from ray_a3c.rl.messages import Sender

GRACE_SECONDS = 5.0
FIRST_PULSE_SECONDS = 60.0
"""Before its first pulse, a worker imports the user's modules."""


@dataclass(frozen=True)
class Pulse:
    sent: int = 0
    call: str | None = None
    call_seconds: float = 0.0

    def problem(self, silence: float, timeout: float) -> str | None:
        """Why the worker counts as hung, if it does. A call that holds the interpreter stops the pulses."""
        if self.call_seconds > timeout:
            return f"{self.call} did not return within {timeout:g} s (env_timeout)"
        if silence > timeout + GRACE_SECONDS:
            return f"it gave no sign of life for {timeout:g} s (env_timeout)"
        return None


class Heart(threading.Thread):
    """Sends pulses from a thread of its own, and learns from the answers when to stop."""

    def __init__(self, hub: Any, sender: Sender, watch: CallWatch, env_timeout: float) -> None:
        super().__init__(daemon=True)
        self.count_sent: Callable[[], int] = lambda: 0
        self.told_to_stop = False
        self._hub, self._sender, self._watch = hub, sender, watch
        self._interval = min(1.0, env_timeout / 4)
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()

    def run(self) -> None:
        while not self._finished.is_set():
            pulse = Pulse(self.count_sent())
            if current := self._watch.current:
                call, env_index, since = current
                pulse = Pulse(self.count_sent(), f"env {env_index}'s {call}", time.monotonic() - since)
            try:
                self.told_to_stop = ray.get(self._hub.pulse.remote(self._sender, pulse))
            except ray.exceptions.RayError:
                self.told_to_stop = True
                return
            self._finished.wait(self._interval)
