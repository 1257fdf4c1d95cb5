"""Hogwild (Recht et al. 2011): workers of one host step weights and optimiser statistics in shared memory.

Gradients stay private. Only their receipts go to the hub, which keeps the books and answers with a
learning rate, or with none if the gradient is to be dropped.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ray

from ray_a3c.rl.messages import Gradient, Push, Reply
from ray_a3c.runtime.channel import channel_to
from ray_a3c.runtime.hub import Hub
from ray_a3c.runtime.shared_memory import SharedMemory

if TYPE_CHECKING:
    from ray_a3c.rl.worker import Worker


class Hogwild(Hub):
    holds_weights = False

    @staticmethod
    def work(worker: "Worker", hub: Any) -> None:
        reply = ray.get(hub.join.remote(worker.sender))
        path = ray.get(hub.memory_path.remote())
        with SharedMemory.open(path, worker.config.hogwild_lock) as memory, channel_to(hub) as send:
            optimizer = worker.make_optimizer(shared=memory.bytes)
            while not reply.stop:
                with memory.locked():
                    worker.weights.values.copy_(optimizer.weights)
                push = worker.work(reply)
                reply = send(push.without_values(), reply.version)
                if isinstance(push, Gradient) and reply.lr is not None:
                    with worker.updating(), memory.locked():
                        optimizer.step(optimizer.weights.new_tensor(push.values), push.touched, reply.lr)

    def begin(self) -> None:
        self.learner.update()  # a checkpoint of a3c may hold pending gradients
        self._memory = SharedMemory.create(self.learner.optimizer.pack())

    async def memory_path(self) -> str:
        return self._memory.path

    async def exchange(self, push: Push) -> Reply:
        lr = self.learner.book_update([push])
        return replace(self.reply(), lr=lr)

    async def catch_up(self) -> None:
        self.learner.optimizer.unpack(self._memory.bytes)
