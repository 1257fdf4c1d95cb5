"""A2C: in each round every worker pushes once, and the learner makes one update. One seed gives one set of weights."""

from typing import TYPE_CHECKING

from ray_a3c.messages import Push, Reply
from ray_a3c.modes.base import WorkerLoop
from ray_a3c.modes.rounds import RoundBasedMode

if TYPE_CHECKING:
    from ray_a3c.worker.worker import Worker


class A2C(RoundBasedMode):
    @staticmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        while not reply.stop:
            batch = worker.collect()
            for epoch in range(worker.config.epochs):  # more than one is PPO on the whole batch
                reply = yield worker.gradient(batch, epoch)  # the reply comes when the round ends
                worker.load(reply)
                if reply.stop:
                    break

    def on_round(self, pushes: list[Push]) -> None:
        learner = self.learner
        for push in pushes:
            if gradient := learner.admit(push):
                learner.accumulate(gradient)
        learner.update()
