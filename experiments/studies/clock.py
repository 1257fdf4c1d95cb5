"""A clock for simulated workers: the seconds that a run would take if each worker and the learner had a core.

Every turn is charged the CPU time that it really takes here, the writing and reading of its messages included. All
workers are on the learner's host.
"""

import heapq
import pickle
import time

from ray_a3c.modes.base import Replies
from ray_a3c.runtime.serial import SerialRunner

SERVING_SECONDS = 60e-6
"""What the pipe and the event loop cost the learner for each push."""
WAKING_SECONDS = 50e-6
"""Until a sleeping process runs. `check_clock.py` compares the whole with real actors."""


class ClockedRunner(SerialRunner):
    """Its turns are pushes, in the order of their arrival. `now` is the time from which the learner is free."""

    learner_seconds = 0.0
    worker_seconds = 0.0

    def _schedule(self, replies: Replies) -> None:
        for worker in sorted(replies):
            started = time.process_time()
            message = pickle.dumps(replies[worker].newer_than(self._workers[worker].versions), protocol=5)
            self._charge_learner(started)
            started = time.process_time()
            if (push := self._resume(worker, pickle.loads(message))) is not None:
                message = pickle.dumps(push, protocol=5)
                spent = time.process_time() - started
                self.worker_seconds += spent
                heapq.heappush(self._turns, (self.now + spent + 2 * WAKING_SECONDS, worker, message))

    def _take_turn(self) -> None:
        arrival, _, message = heapq.heappop(self._turns)
        self.now = max(self.now, arrival)
        started = time.process_time() - SERVING_SECONDS
        replies = self._mode.on_push(pickle.loads(message))
        self._charge_learner(started)
        self._schedule(replies)

    def _charge_learner(self, started: float) -> None:
        spent = time.process_time() - started
        self.learner_seconds += spent
        self.now += spent
