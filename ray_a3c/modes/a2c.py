"""A2C: one update for each round, in which every worker pushes once. One seed gives one set of weights."""

import asyncio

from ray_a3c.rl.messages import Gradient, Push, Reply, Sender
from ray_a3c.runtime.hub import Hub


class A2C(Hub):
    in_rounds = True

    def begin(self) -> None:
        self.expected: set[Sender] = set()
        self._arrived: set[Sender] = set()
        self.pushes: list[Push] = []
        self._answer: asyncio.Future[Reply] = asyncio.Future()
        self._newcomers: dict[Sender, asyncio.Future[Reply]] = {}

    async def welcome(self, sender: Sender) -> Reply:
        """A newcomer waits until the others begin a rollout, or its passes would never be in step."""
        if not self.expected:
            self.expected = set(self.members)
        if sender in self.expected or self.learner.books.stop_reason:
            return self.reply()
        return await self._newcomers.setdefault(sender, asyncio.Future())

    async def exchange(self, push: Push) -> Reply:
        answer = self._answer
        self.pushes.append(push)
        self._arrived |= push.senders
        self._end_round_if_complete()
        return await answer

    def left(self, sender: Sender) -> None:
        self.expected.discard(sender)
        self._newcomers.pop(sender, None)
        self._end_round_if_complete()

    def learn(self, pushes: list[Push]) -> None:
        for push in pushes:
            self.learner.receive(push)
        self.learner.update()

    def _end_round_if_complete(self) -> None:
        if not self.expected <= self._arrived:
            return
        pushes = sorted(self.pushes, key=lambda push: min(push.senders))  # a float sum depends on its order
        with self.learner.books.interval.learning():
            self.learn(pushes)
        answers, self.pushes, self._arrived, self._answer = [self._answer], [], set(), asyncio.Future()
        mid_rollout = any(isinstance(push, Gradient) and not push.receipts[0].ends_rollout for push in pushes)
        if self.learner.books.check_stop() or not self.expected or not mid_rollout:
            self.expected |= self._newcomers.keys()
            answers, self._newcomers = [*answers, *self._newcomers.values()], {}
        reply = self.reply()
        for answer in answers:
            answer.set_result(reply)
