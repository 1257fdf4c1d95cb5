"""A node's gateway to the learner: one summed gradient goes out, and one copy of the weights comes back."""

import asyncio
from dataclasses import replace
from typing import Any

import numpy as np

from ray_a3c.rl.messages import Gradient, Push, Reply, Sender, average
from ray_a3c.runtime.channel import Address, accept

MIN_PATIENCE = 0.1


class Relay:
    """To the node's workers it looks like the hub.

    A sum leaves when every worker of the node is in it. Without rounds it also leaves once its first
    worker has waited as long as its own longest stint of work, so one slow env cannot hold up the node.
    """

    def __init__(self, hub: Any, in_rounds: bool) -> None:
        self._hub, self._in_rounds = hub, in_rounds
        self._stints: dict[Sender, float] = {}
        """For each worker of the node, its longest recent stint."""
        self._waiting: dict[Sender, Gradient] = {}
        self._answer: asyncio.Future[asyncio.Task[Reply]] | None = None
        self._away: set[Sender] = set()
        self._fetching = asyncio.Lock()
        self._version = -1
        self._weights: np.ndarray | None = None

    async def join(self, sender: Sender) -> Reply:
        reply = await self._with_weights(await self._hub.join.remote(sender, with_weights=False))
        self._stints[sender] = 0.0
        return reply

    async def leave(self, sender: Sender) -> None:
        self._stints.pop(sender, None)
        self._send_if_complete()

    async def accept(self, address: Address) -> bool:
        return accept(address, self.push)

    async def push(self, push: Push, version: int) -> Reply:
        (sender,) = push.senders
        if not isinstance(push, Gradient) or not push.is_finite:  # it would spoil the others'
            self._away.add(sender)
            self._send_if_complete()
            return await self._forward(push)
        if sender in self._stints:
            seconds = push.receipts[0].experience.seconds
            self._stints[sender] = max(0.95 * self._stints[sender], sum(seconds.values()) - seconds["wait"])
        self._waiting[sender] = push
        if self._answer is None:
            self._answer = asyncio.Future()
            if not self._in_rounds:
                patience = max(self._stints.get(sender, 0.0), MIN_PATIENCE)
                asyncio.get_running_loop().call_later(patience, self._send, self._answer)
        answer = self._answer
        self._send_if_complete()
        return await (await answer)

    def _send_if_complete(self) -> None:
        # In a round, a worker whose push is with the hub is waiting for these.
        if self._stints.keys() <= self._waiting.keys() | (self._away if self._in_rounds else set()):
            self._send(self._answer)

    def _send(self, answer: "asyncio.Future[asyncio.Task[Reply]] | None") -> None:
        if answer is not None and answer is self._answer:
            total = average([self._waiting[sender] for sender in sorted(self._waiting)])
            self._away |= self._waiting.keys()
            self._waiting, self._answer = {}, None
            answer.set_result(asyncio.create_task(self._forward(total)))

    async def _forward(self, push: Push) -> Reply:
        try:
            return await self._with_weights(await self._hub.push.remote(push, self._version))
        finally:
            self._away -= push.senders

    async def _with_weights(self, reply: Reply) -> Reply:
        async with self._fetching:
            if reply.version > self._version:
                source = reply if reply.weights is not None else await self._hub.latest.remote()
                self._version, self._weights = source.version, source.weights
        return replace(reply, version=self._version, weights=self._weights)
