"""Allreduce, as in DistributedDataParallel and DD-PPO: every rank makes the same update by itself.

A round is A2C's, but the ranks average their gradients among themselves, and only receipts go to the hub.
Its answer is the commit: a learning rate if every rank has the average, and otherwise none. So a rank
that dies inside a collective costs one round, and the others stay identical.
"""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from ray_a3c.modes.a2c import A2C
from ray_a3c.rl.messages import Gradient, Group, Push, Reply, Sender
from ray_a3c.runtime.channel import channel_to
from ray_a3c.runtime.replicas import Replica, Replicas

if TYPE_CHECKING:
    from ray_a3c.rl.worker import Worker


class Allreduce(A2C):
    holds_weights = False

    @staticmethod
    def work(worker: "Worker", hub: Any) -> None:
        from ray_a3c.runtime.collective import Collective

        reply = ray.get(hub.join.remote(worker.sender))
        if reply.stop:
            return
        with contextlib.closing(Replica(worker, hub)) as replica, channel_to(hub) as send:
            collective = Collective(worker, hub)
            while not reply.stop:
                collective.enter(reply.group)
                push = worker.work(reply)
                mean = collective.average(push) if isinstance(push, Gradient) else None
                reply = send(push.without_values(lost=mean is None), reply.version)
                if mean is not None and reply.lr is not None:
                    replica.step(*mean, reply.lr)

    def begin(self) -> None:
        from ray_a3c.runtime.collective import open_store

        super().begin()
        self.learner.update()  # a checkpoint of a3c may hold pending gradients
        self._store, address = open_store()
        self._replicas = Replicas(self.learner)
        self._group = Group(0, (), address)
        self._lr: float | None = None

    async def welcome(self, sender: Sender) -> Reply:
        reply = await super().welcome(sender)
        self._disband_if_lost(self.pushes)
        return reply

    async def exchange(self, push: Push) -> Reply:
        self._disband_if_lost([push])
        return await super().exchange(push)

    def learn(self, pushes: list[Push]) -> None:
        whole = {sender for push in pushes for sender in push.senders} == set(self._group.ranks)
        self._lr = self.learner.book_update(pushes, lost=not whole)

    def reply(self) -> Reply:
        if set(self._group.ranks) != self.expected:
            self._disband()
            self._group = replace(self._group, ranks=tuple(sorted(self.expected)))
        return replace(super().reply(), lr=self._lr, group=self._group)

    def left(self, sender: Sender) -> None:
        self._replicas.remove(sender)
        if sender in self._group.ranks:
            self._disband()
        super().left(sender)

    def _disband_if_lost(self, pushes: list[Push]) -> None:
        """Once one rank has given up on this round's collective, no other may wait in it."""
        if any(isinstance(push, Gradient) and push.lost for push in pushes):
            self._disband()

    def _disband(self) -> None:
        self._group = replace(self._group, generation=self._group.generation + 1, ranks=())
        self._replicas.notify()

    async def disbanded(self, generation: int) -> None:
        """Returns when the group is no more. A collective with a rank on a lost node would wait for ever."""
        await self._replicas.until(lambda: self._group.generation != generation)

    async def catch_up(self) -> None:
        await self._replicas.catch_up()

    async def copy_for(self, sender: Sender) -> tuple[int, np.ndarray]:
        return await self._replicas.copy_for(sender)

    async def copy_wanted(self, sender: Sender) -> int | None:
        return await self._replicas.copy_wanted(sender)

    async def deposit(self, version: int, packed: np.ndarray | None) -> bool:
        return self._replicas.deposit(version, packed)
