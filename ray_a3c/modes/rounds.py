"""The barrier of the synchronous modes, whose workers may come and go."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from ray_a3c.messages import Push, WorkerId
from ray_a3c.modes.base import Mode, Replies

if TYPE_CHECKING:
    from ray_a3c.learner.learner import Learner


class RoundBasedMode(Mode):
    in_rounds = True

    def __init__(self, learner: "Learner") -> None:
        super().__init__(learner)
        self.participants: set[WorkerId] = set()
        self.pushes: list[Push] = []
        self._arrived: set[WorkerId] = set()
        self._joining: set[WorkerId] = set()

    @abstractmethod
    def on_round(self, pushes: list[Push]) -> None:
        """Learn from one push of every participant."""

    def on_join(self, worker: WorkerId) -> Replies:
        """Let a worker in. A late one waits for the next round."""
        self.participants = self.participants or set(self.learner.workers)
        if worker in self.participants or self.learner.stop_reason:
            return self.reply_to([worker])
        self._joining.add(worker)
        return {}

    def on_push(self, push: Push) -> Replies:
        self.pushes.append(push)
        self._arrived |= push.workers
        return self._end_round_if_complete()

    def on_leave(self, worker: WorkerId) -> Replies:
        self.participants.discard(worker)
        return self._end_round_if_complete()

    def _end_round_if_complete(self) -> Replies:
        if not self.participants <= self._arrived:
            return {}
        pushes, self.pushes = self.pushes, []
        waiting, self._arrived = self._arrived, set()
        self.on_round(sorted(pushes, key=lambda push: min(push.workers)))  # a float sum depends on its order
        joining, self._joining = self._joining, set()
        self.participants |= joining & self.learner.workers
        return self.reply_to(waiting | joining)
