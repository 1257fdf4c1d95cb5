"""Weights that live in the ranks. The hub fetches a copy only for a report, a checkpoint or a newcomer."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from ray_a3c.rl.messages import Sender
from ray_a3c.runtime.crew import LearnerLost

if TYPE_CHECKING:
    from torch import Tensor

    from ray_a3c.rl.learner import Learner
    from ray_a3c.rl.worker import Worker

FIRST_RANK_SECONDS = 1.0
"""If the first rank has not sent its copy by then, all are asked."""


class Replica:
    """A rank's optimiser. A thread answers the hub, so that a checkpoint need not wait for a slow env."""

    def __init__(self, worker: "Worker", hub: Any) -> None:
        self._worker, self._hub = worker, hub
        self._optimizer = worker.make_optimizer()
        self._version, packed = ray.get(hub.copy_for.remote(worker.sender))
        self._optimizer.unpack(packed)
        self._stepped = threading.Condition()
        self._closed = False
        threading.Thread(target=self._answer, daemon=True).start()

    def step(self, gradient: "Tensor", touched: np.ndarray, lr: float) -> None:
        with self._stepped, self._worker.updating():
            self._optimizer.step(gradient, touched, lr)
            self._version += 1
            self._stepped.notify()

    def close(self) -> None:
        with self._stepped:
            self._closed = True
            self._stepped.notify()
        with contextlib.suppress(ray.exceptions.RayError):
            if ray.get(self._hub.deposit.remote(self._version, None)):
                ray.get(self._hub.deposit.remote(self._version, self._optimizer.pack()))

    def _answer(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            while (wanted := ray.get(self._hub.copy_wanted.remote(self._worker.sender))) is not None:
                with self._stepped:
                    while self._version < wanted and not self._closed:
                        self._stepped.wait()
                    if self._closed:
                        return
                    copy = self._version, self._optimizer.pack()
                ray.get(self._hub.deposit.remote(*copy))


class Replicas:
    """The hub's side: which ranks hold the newest weights, and how old its own copy is."""

    def __init__(self, learner: "Learner") -> None:
        self._learner, self._held = learner, learner.books.version
        self._holders: list[Sender] = []
        self._asked = 0
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    async def catch_up(self) -> None:
        while not self._is_current():
            self._require_holder()
            self._asked = len(self._holders) if self._asked else 1
            self.notify()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.until(lambda: not self._asked), FIRST_RANK_SECONDS)

    async def copy_for(self, sender: Sender) -> tuple[int, np.ndarray]:
        await self.catch_up()
        self._holders.append(sender)
        return self._held, self._learner.optimizer.pack()

    async def copy_wanted(self, sender: Sender) -> int | None:
        """Waits until this rank is asked for a version, or has left."""
        await self.until(lambda: sender not in self._holders[self._asked :])
        return self._learner.books.version if sender in self._holders else None

    def deposit(self, version: int, packed: np.ndarray | None) -> bool:
        """Take a rank's copy, and say whether one of this version is still needed."""
        if version > self._held and packed is not None:
            self._learner.optimizer.unpack(packed)
            self._held, self._asked = version, 0
            self.notify()
        return version > self._held

    def remove(self, sender: Sender) -> None:
        if sender in self._holders:
            self._holders.remove(sender)
            self.notify()
        self._require_holder()

    def _is_current(self) -> bool:
        return self._held == self._learner.books.version

    def _require_holder(self) -> None:
        if not self._holders and not self._is_current():
            raise LearnerLost("every rank that held the weights died")
