"""Allreduce, as in DistributedDataParallel and DD-PPO: every rank makes the same update by itself.

A round is A2C's, but the ranks average their gradients among themselves, and the learner gets only the metadata.
Its reply is the commit: a learning rate if every rank has the mean, and otherwise none. So a rank that dies inside
a collective costs one round, and the others stay identical.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from ray_a3c.messages import Gradient, Group, Push, Reply, WorkerId
from ray_a3c.modes.allreduce.replicas import Replica, ReplicaTracker
from ray_a3c.modes.base import Replies, WorkerLoop
from ray_a3c.modes.rounds import RoundBasedMode

if TYPE_CHECKING:
    from ray_a3c.learner.learner import Learner
    from ray_a3c.worker.worker import Worker


class Allreduce(RoundBasedMode):
    learner_updates = False

    def __init__(self, learner: "Learner") -> None:
        from ray_a3c.modes.allreduce.collective import open_store

        super().__init__(learner)
        self.replicas = ReplicaTracker(learner)
        self._store, address = open_store()
        self._group = Group(0, (), address)
        self._lr: float | None = None

    @staticmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        from ray_a3c.modes.allreduce.collective import Collective

        collective = Collective(worker, lambda group: worker.link.ask(Allreduce.is_dissolved, group))
        with contextlib.closing(Replica(worker)) as replica:
            while not reply.stop:
                collective.enter(reply.group)
                worker.act(collective.is_preempted)
                gradient = worker.gradient()
                mean = collective.average(gradient)
                reply = yield gradient.without_values(lost=mean is None)
                worker.load(reply)
                if mean is not None and reply.lr is not None:
                    replica.step(mean, reply.lr)

    def on_round(self, pushes: list[Push]) -> None:
        complete = {worker for push in pushes for worker in push.workers} == set(self._group.ranks)
        for push in pushes:
            self.learner.admit(replace(push, lost=True) if isinstance(push, Gradient) and not complete else push)
        self._lr = self.learner.commit() if self.learner.pending else None

    def on_push(self, push: Push) -> Replies:
        if _is_lost(push):
            self._dissolve()  # one rank has given up on this round's collective, so no other may wait in it
        return super().on_push(push)

    def on_leave(self, worker: WorkerId) -> Replies:
        self.replicas.remove(worker)
        if worker in self._group.ranks:
            self._dissolve()
        return super().on_leave(worker)

    def reply_to(self, workers: Iterable[WorkerId]) -> Replies:
        if set(self._group.ranks) != self.participants:
            self._dissolve()
            self._group = replace(self._group, ranks=tuple(sorted(self.participants)))
        group = self._group
        if any(map(_is_lost, self.pushes)):
            self._dissolve()  # a rank is joining a round that has failed already
        return {worker: replace(reply, lr=self._lr, group=group) for worker, reply in super().reply_to(workers).items()}

    def synchronize(self) -> bool:
        return self.replicas.synchronize()

    def is_dissolved(self, group: Group) -> bool | None:
        """True once the group has ended. Ranks wait for this, as a collective with a lost rank would never return."""
        return self._group.generation != group.generation or None

    def _dissolve(self) -> None:
        self._group = replace(self._group, generation=self._group.generation + 1, ranks=())


def _is_lost(push: Push) -> bool:
    return isinstance(push, Gradient) and push.lost
