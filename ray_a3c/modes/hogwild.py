"""Hogwild (Recht et al. 2011): the workers of one host step weights and optimiser state in shared memory.

Gradients stay private. The learner gets only their metadata, and replies with a learning rate, or with none if the
gradient is to be dropped.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from ray_a3c.errors import ConfigError
from ray_a3c.messages import Push, Reply
from ray_a3c.modes.base import Mode, Replies, WorkerLoop
from ray_a3c.shared_memory import SharedFile, free_bytes

if TYPE_CHECKING:
    from ray_a3c.learner.learner import Learner
    from ray_a3c.worker.worker import Worker


class Hogwild(Mode):
    learner_updates = False

    def __init__(self, learner: "Learner") -> None:
        super().__init__(learner)
        packed = learner.optimizer.pack()
        try:
            self._shared = SharedFile.create(packed.nbytes)
        except OSError as error:
            raise ConfigError(
                f"hogwild needs {packed.nbytes / 1e6:.1f} MB in /dev/shm, which has {free_bytes() / 1e6:.1f} MB free "
                f"({error.strerror}). Enlarge it (in Docker, --shm-size), or use --mode a3c."
            ) from None
        self._packed = self._shared.array()
        self._packed[:] = packed

    @staticmethod
    def worker_loop(worker: "Worker", reply: Reply) -> WorkerLoop:
        with SharedFile(worker.link.ask(Hogwild.shared_path).result(), "r+") as shared:
            optimizer = worker.make_optimizer()
            optimizer.share(shared.array())
            exclusive = worker.config.hogwild_lock

            def read_weights() -> None:
                with shared.locked(exclusive):
                    worker.weights.values.copy_(optimizer.weights)

            read_weights()
            while not reply.stop:
                worker.act()
                gradient = worker.gradient()
                reply = yield gradient.without_values()
                worker.load(reply)
                if reply.lr is not None:
                    optimizer.config = worker.config
                    with worker.timed("update"), shared.locked(exclusive):
                        optimizer.step(optimizer.weights.new_tensor(gradient.values), gradient.touched, reply.lr)
                read_weights()

    def on_push(self, push: Push) -> Replies:
        lr = self.learner.commit() if self.learner.admit(push) else None
        return {worker: replace(reply, lr=lr) for worker, reply in self.reply_to(push.workers).items()}

    def synchronize(self) -> bool:
        """Copy the shared weights, unless a worker is mid-update. Workers always hold at least a shared lock then."""
        try:
            with self._shared.locked(exclusive=True, wait=False):
                self.learner.optimizer.unpack(self._packed)
        except BlockingIOError:
            return False
        return True

    def shared_path(self) -> str:
        return self._shared.path
