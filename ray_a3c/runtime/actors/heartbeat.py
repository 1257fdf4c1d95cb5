"""How a busy worker shows that it is alive. Heartbeats go to an actor of their own, and never to the learner."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import ray
from ray.actor import ActorProxy

from ray_a3c.runtime.actors.lifecycle import HURRIED_SECONDS

GRACE_SECONDS = 5.0
FIRST_HEARTBEAT_SECONDS = 60.0
"""Before its first heartbeat, a worker imports the user's modules."""


@dataclass(frozen=True)
class Heartbeat:
    sent: int = 0
    call: str | None = None
    call_seconds: float = 0.0
    patience: float = 0.0
    """What a call outside the envs may take, however short `env_timeout` is."""

    def problem(self, silence: float, timeout: float, hurried: bool = False) -> str | None:
        """Why the worker counts as hung, if it does. A call that holds the GIL stops the heartbeats."""
        limit = max(timeout, min(self.patience, HURRIED_SECONDS) if hurried else self.patience)
        if self.call_seconds > limit:
            return f"{self.call} did not return within {round(limit, 2):g} s{' (env_timeout)' * (limit == timeout)}"
        if silence > timeout + GRACE_SECONDS:
            return f"it gave no sign of life for {timeout:g} s (env_timeout)"
        return None


class HeartbeatMonitor:
    """Keeps the last heartbeat of each task. Ray restarts it if it dies, and the next heartbeats restore it."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Heartbeat, float]] = {}
        self._stopping: set[int] = set()

    @ray.method
    def beat(self, task: int, heartbeat: Heartbeat) -> bool:
        """Store a heartbeat, and return whether its task should stop."""
        self._last[task] = heartbeat, time.monotonic()
        return task in self._stopping

    @ray.method
    def read(self, tasks: list[int], stop: bool) -> dict[int, tuple[Heartbeat, float]]:
        """Each task's last heartbeat, and the seconds since. Other tasks are forgotten."""
        now = time.monotonic()
        self._last = {task: self._last.get(task, (Heartbeat(), now + FIRST_HEARTBEAT_SECONDS)) for task in tasks}
        self._stopping = set(tasks) if stop else set()
        return {task: (heartbeat, now - arrived) for task, (heartbeat, arrived) in self._last.items()}


@dataclass
class HeartbeatSender:
    monitor: ActorProxy[HeartbeatMonitor]
    task: int
    interval: float
    told_to_stop: bool = False

    @contextlib.contextmanager
    def sending(self, measure: Callable[[], Heartbeat]) -> Iterator[None]:
        """During the block, a thread sends what `measure` returns, and learns from the answers when to stop."""
        finished = threading.Event()

        def run() -> None:
            while not finished.is_set():
                with contextlib.suppress(ray.exceptions.RayError):  # the next one may get through
                    self.told_to_stop = ray.get(self.monitor.beat.remote(self.task, measure()))
                finished.wait(self.interval)

        threading.Thread(target=run, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
