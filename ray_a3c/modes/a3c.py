"""A3C (Mnih et al. 2016): the learner applies gradients as they arrive, and no rollout waits for another."""

from typing import TYPE_CHECKING

from ray_a3c.messages import Push, Reply, WorkerId
from ray_a3c.modes.base import Mode, Replies, WorkerLoop

if TYPE_CHECKING:
    from ray_a3c.worker.worker import Worker


class A3C(Mode):
    _waiting: frozenset[WorkerId] = frozenset()

    @staticmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        while not reply.stop:
            batch = worker.collect()
            for epoch in range(worker.config.epochs):  # one is the paper's; later ones use PPO's clipped ratio
                reply = yield worker.gradient(batch, epoch)
                worker.load(reply)
                if reply.stop:
                    break

    def on_push(self, push: Push) -> Replies:
        learner = self.learner
        if gradient := learner.admit(push):
            learner.accumulate(gradient)
        if learner.pending >= (learner.config.gradients_per_update or 1):
            learner.update()
            return self.reply_to(push.workers | self._release())
        if gradient and not gradient.last_epoch:
            # At the same weights the next epoch would repeat this gradient, so it waits for the update.
            self._waiting |= push.workers
            return self.reply_to(self._release()) if learner.workers <= self._waiting else {}
        return self.reply_to(push.workers)

    def on_leave(self, worker: WorkerId) -> Replies:
        return self.reply_to(self._release())

    def _release(self) -> frozenset[WorkerId]:
        waiting, self._waiting = self._waiting, frozenset()
        return waiting
