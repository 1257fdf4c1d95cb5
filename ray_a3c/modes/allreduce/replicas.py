"""Weights that live in the ranks. The learner fetches a copy only for a report, a checkpoint or a new rank."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ray_a3c.errors import LearnerLost
from ray_a3c.messages import WorkerId

if TYPE_CHECKING:
    from ray_a3c.learner.averaging import GradientMean
    from ray_a3c.learner.learner import Learner
    from ray_a3c.worker.worker import Worker

T = TypeVar("T")
FIRST_RANK_SECONDS = 1.0
"""If the first rank has not sent its copy by then, all ranks are asked."""


class Replica:
    """A rank's optimiser. A thread serves copies of it, so that a checkpoint need not wait for a slow env."""

    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._optimizer = worker.make_optimizer()
        worker_id = worker.id
        self._version, packed = self._ask(lambda tracker: tracker.add(worker_id))
        self._optimizer.unpack(packed)
        self._stepped = threading.Condition()
        self._closed = False
        threading.Thread(target=self._serve_copies, daemon=True).start()

    def step(self, mean: "GradientMean", lr: float) -> None:
        with self._stepped, self._worker.timed("update"):
            self._optimizer.config = self._worker.config
            self._optimizer.step(mean.values.to(self._optimizer.weights.device), mean.touched, lr)
            self._version += 1
            self._stepped.notify()

    def close(self) -> None:
        with self._stepped:
            self._closed = True
            self._stepped.notify()
        version = self._version
        with contextlib.suppress(Exception):  # the learner may be gone
            if self._ask(lambda tracker: tracker.version < version):
                self._send(version, self._optimizer.pack())

    def _serve_copies(self) -> None:
        worker_id = self._worker.id
        with contextlib.suppress(Exception):  # the main thread notices a lost learner too
            while (wanted := self._ask(lambda tracker: tracker.wanted_from(worker_id))) >= 0:
                with self._stepped:
                    self._stepped.wait_for(lambda: self._version >= wanted or self._closed)
                    if self._closed:
                        return
                    copy = self._version, self._optimizer.pack()
                self._send(*copy)

    def _send(self, version: int, packed: np.ndarray) -> None:
        self._ask(lambda tracker: tracker.receive(version, packed))

    def _ask(self, call: Callable[["ReplicaTracker"], T | None]) -> T:
        return self._worker.link.ask(lambda mode: call(mode.replicas)).result()


class ReplicaTracker:
    """The learner's side: which ranks hold the newest weights, and the version of its own copy."""

    def __init__(self, learner: "Learner") -> None:
        self.version = learner.state.version
        self._learner = learner
        self._ranks: list[WorkerId] = []
        self._asked_at: float | None = None

    def synchronize(self) -> bool:
        if self.version == self._learner.state.version:
            return True
        self._require_a_rank()
        self._asked_at = self._asked_at or time.monotonic()
        return False

    def add(self, worker: WorkerId) -> tuple[int, np.ndarray] | None:
        """The current version and optimiser for a new rank, once the learner has them."""
        if not self.synchronize():
            return None
        self._ranks.append(worker)
        return self.version, self._learner.optimizer.pack()

    def wanted_from(self, worker: WorkerId) -> int | None:
        """The version that this rank is to send, if any, or -1 once it has left."""
        if worker not in self._ranks:
            return -1
        if self._asked_at and (worker == self._ranks[0] or time.monotonic() > self._asked_at + FIRST_RANK_SECONDS):
            return self._learner.state.version
        return None

    def receive(self, version: int, packed: np.ndarray) -> int:
        if version > self.version:
            self._learner.optimizer.unpack(packed)
            self.version = version
            self._asked_at = None
        return self.version

    def remove(self, worker: WorkerId) -> None:
        if worker in self._ranks:
            self._ranks.remove(worker)
        self._require_a_rank()

    def _require_a_rank(self) -> None:
        if not self._ranks and self.version != self._learner.state.version:
            raise LearnerLost("every rank that held the weights died")
