"""A3C (Mnih et al. 2016): the learner applies gradients as they arrive, and no worker waits for another."""

from typing import TYPE_CHECKING

from ray_a3c.messages import Push, Reply
from ray_a3c.modes.base import Mode, Replies, WorkerLoop

if TYPE_CHECKING:
    from ray_a3c.worker.worker import Worker


class A3C(Mode):
    @staticmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        while not reply.stop:
            worker.act()
            reply = yield worker.gradient()
            worker.load(reply)

    def on_push(self, push: Push) -> Replies:
        learner = self.learner
        if gradient := learner.admit(push):
            learner.accumulate(gradient)
        if learner.has_batch:
            learner.update()
        return self.reply_to(push.workers)
