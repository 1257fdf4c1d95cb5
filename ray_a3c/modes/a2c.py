"""A2C: one update for each round, in which every worker pushes once. One seed gives one set of weights."""

import asyncio

from ray_a3c.rl.messages import Gradient, Push, Reply, Sender
from ray_a3c.runtime.hub import Hub


class A2C(Hub):
    def begin(self) -> None:
        self.expected: set[Sender] = set()
        self.pushes: dict[Sender, Push] = {}
        self._answer: asyncio.Future[Reply] = asyncio.Future()
        self._newcomers: dict[Sender, asyncio.Future[Reply]] = {}

    async def join(self, sender: Sender) -> Reply:
        """A newcomer waits until the others begin a rollout, or its passes would never be in step."""
        if not self.expected:
            self.expected = set(self.members)
        if sender in self.expected or self.learner.books.stop_reason:
            return await super().join(sender)
        return await self._newcomers.setdefault(sender, asyncio.Future())

    async def exchange(self, sender: Sender, push: Push) -> Reply:
        self.pushes[sender], answer = push, self._answer
        self._end_round_if_complete()
        return await answer

    def left(self, sender: Sender) -> None:
        self.expected.discard(sender)
        self._newcomers.pop(sender, None)
        self._end_round_if_complete()

    def learn(self, pushes: list[Push]) -> Reply:
        for push in pushes:
            self.learner.receive(push)
        self.learner.update()
        return self.reply()

    def _end_round_if_complete(self) -> None:
        if not self.expected <= self.pushes.keys():
            return
        pushes = [self.pushes[sender] for sender in sorted(self.pushes)]  # a float sum depends on its order
        receipts = [receipt for push in pushes if isinstance(push, Gradient) for receipt in push.receipts]
        with self.learner.books.interval.learning():
            reply = self.learn(pushes)
        answers, self.pushes, self._answer = [self._answer], {}, asyncio.Future()
        if reply.stop or not self.expected or all(receipt.ends_rollout for receipt in receipts):
            self.expected |= self._newcomers.keys()
            answers, self._newcomers = [*answers, *self._newcomers.values()], {}
        for answer in answers:
            answer.set_result(reply)
