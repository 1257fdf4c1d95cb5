"""What a runner needs from a mode."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

from ray_a3c.messages import Push, Reply, WorkerId

if TYPE_CHECKING:  # the driver looks at modes too, and it never loads torch
    from ray_a3c.learner.learner import Learner
    from ray_a3c.worker.worker import Worker

WorkerLoop = Generator[Push, Reply, None]
"""It yields each push, and is sent the reply."""
Replies = dict[WorkerId, Reply]
"""The workers that may go on now. The others keep waiting."""


class Mode(ABC):
    """Says who waits for whom. It lives beside the learner, and its methods are never called at the same time."""

    in_rounds = False
    learner_updates = True
    """False if the workers make the updates, and the learner only keeps the ledger."""

    def __init__(self, learner: "Learner") -> None:
        self.learner = learner
        if not self.learner_updates:
            learner.update()  # a checkpoint of a3c may hold pending gradients

    @staticmethod
    @abstractmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        """The worker's half of the algorithm."""

    @abstractmethod
    def on_push(self, push: Push) -> Replies:
        """The learner's half."""

    def on_join(self, worker: WorkerId) -> Replies:
        return self.reply_to([worker])

    def on_leave(self, worker: WorkerId) -> Replies:
        return {}

    def synchronize(self) -> bool:
        """Whether the learner's weights are as new as its ledger. If not, the mode sends for them."""
        return True

    def reply_to(self, workers: Iterable[WorkerId]) -> Replies:
        # Workers that hold the weights still need the learner's to warm up, which is before the first update.
        return dict.fromkeys(workers, self.learner.reply(self.learner_updates or not self.learner.state.version))

    @classmethod
    def run_worker(cls, worker: "Worker", reply: Reply) -> WorkerLoop:
        """Warm up the normalisers, then train. `reply` is the answer to joining."""
        worker.load(reply)
        while worker.needs_warm_up and not reply.stop:
            reply = yield worker.warm_up()
            worker.load(reply)
        if not reply.stop:
            yield from cls.worker_loop(worker, reply)
