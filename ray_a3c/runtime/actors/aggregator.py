"""A node's gateway to the learner: one averaged gradient goes out, and one copy of the weights comes back."""

import asyncio
import time
from dataclasses import replace

import ray
from ray.actor import ActorProxy

from ray_a3c.messages import Commands, Gradient, Push, Reply, Versions, WorkerId
from ray_a3c.runtime.actors.learner import LearnerActor
from ray_a3c.runtime.actors.lifecycle import ANY_CONCURRENCY, START_SECONDS, has_failed, spawn
from ray_a3c.runtime.cluster.machine import load_torch
from ray_a3c.runtime.cluster.processes import on_node
from ray_a3c.runtime.transport.channel import Address, accept

MIN_TIMEOUT = 0.1
SILENT_SECONDS = 60.0


class _PartialMean:
    def __init__(self, first: Gradient) -> None:
        from ray_a3c.learner.averaging import GradientMean

        self.reply: asyncio.Future[asyncio.Task[Reply]] = asyncio.Future()
        self.workers: set[WorkerId] = set()
        self.early: dict[WorkerId, Gradient] = {}
        """Gradients that have arrived, but are not in the mean yet."""
        self._mean = GradientMean(len(first.values), len(first.touched))
        self._gradient = replace(first, values=self._mean.values.numpy(), touched=self._mean.touched, infos=())

    def add(self, expected: set[WorkerId]) -> Gradient:
        """Add the gradients that no `expected` worker has to precede, and return the mean so far."""
        for worker in sorted(self.early):
            if expected and min(expected) < worker:
                break
            gradient = self.early.pop(worker)
            self._mean.add(gradient)
            self._gradient = replace(self._gradient, infos=self._gradient.infos + gradient.infos)
        return self._gradient


class Aggregator:
    """Averages the gradients of one node's workers, to which it looks like the learner's actor.

    It adds each gradient on arrival, and sends the mean when every worker is in it. A3C also sends a partial mean
    after a timeout, so that one slow env cannot stall the node. A2C adds in the workers' order, so that runs repeat.
    """

    def __init__(self, learner: ActorProxy[LearnerActor], in_rounds: bool) -> None:
        load_torch()
        self._learner = learner
        self._in_rounds = in_rounds
        self._timeouts: dict[WorkerId, float] = {}
        """For each worker, the longest time that it recently took to make a gradient."""
        self._departed: dict[int, int] = {}
        self._forwarded: set[WorkerId] = set()
        self._partial: _PartialMean | None = None
        self._cached = Reply(-1, None, (), stop=False)

    @ray.method
    async def ping(self) -> None:
        pass

    @ray.method
    async def join(self, worker: WorkerId, known: Versions) -> Reply:
        reply = self._completed(await self._learner.join.remote(worker, Versions(self._cached.version)))
        if worker.incarnation > self._departed.get(worker.index, -1):  # it may have died meanwhile
            self._timeouts[worker] = MIN_TIMEOUT
        return reply.newer_than(known)

    @ray.method
    async def leave(self, worker: WorkerId) -> None:
        self._departed[worker.index] = worker.incarnation
        self._timeouts.pop(worker, None)
        self._advance()

    @ray.method
    async def open_channel(self, address: Address) -> bool:
        return accept(address, self._push)

    @ray.method
    async def push(self, push: Push, known: Versions) -> Reply:
        return await self._push(push, known)

    async def _push(self, push: Push, known: Versions) -> Reply:
        (worker,) = push.workers
        if not isinstance(push, Gradient) or not push.is_finite:  # it would spoil the mean
            self._forwarded.add(worker)
            self._advance()
            return (await self._forward(push)).newer_than(known)
        seconds = push.infos[0].rollout.seconds
        timeout = max(0.95 * self._timeouts.get(worker, 0), sum(seconds.values()) - seconds.get("wait", 0), MIN_TIMEOUT)
        if worker in self._timeouts:
            self._timeouts[worker] = timeout
        if self._partial is None:
            self._partial = _PartialMean(push)
            if not self._in_rounds:
                asyncio.get_running_loop().call_later(timeout, self._send, self._partial)
        partial = self._partial
        partial.workers.add(worker)
        partial.early[worker] = push
        self._advance()
        return (await (await partial.reply)).newer_than(known)

    def _advance(self) -> None:
        if (partial := self._partial) is not None:
            # In a round, a worker whose push is with the learner is itself waiting for this mean.
            expected = self._timeouts.keys() - partial.workers - (self._forwarded if self._in_rounds else set())
            partial.add(expected if self._in_rounds else set())
            if not expected:
                self._send(partial)

    def _send(self, partial: _PartialMean) -> None:
        if partial is self._partial:
            self._partial = None
            self._forwarded |= partial.workers
            partial.reply.set_result(asyncio.create_task(self._forward(partial.add(set()))))

    async def _forward(self, push: Push) -> Reply:
        cached = self._cached
        known = Versions(cached.version, cached.commands.version if cached.commands else -1)
        try:
            return self._completed(await self._learner.push.remote(push, known))
        finally:
            self._forwarded -= push.workers

    def _completed(self, reply: Reply) -> Reply:
        """The reply with the newest weights and commands that this node has."""
        newer = reply if reply.version > self._cached.version else self._cached
        commands = max(self._cached.commands or Commands(), reply.commands or Commands(), key=lambda each: each.version)
        self._cached = replace(reply, version=newer.version, weights=newer.weights, commands=commands)
        return self._cached


class Aggregators:
    """The driver's handles to them: one on each node that is not the learner's."""

    def __init__(self, learner: ActorProxy[LearnerActor], in_rounds: bool) -> None:
        self._arguments = learner, in_rounds
        self._by_node: dict[str, ActorProxy[Aggregator]] = {}
        self._by_worker: dict[WorkerId, ActorProxy[Aggregator]] = {}
        self._pings: dict[str, tuple[ray.ObjectRef, float]] = {}
        """By node, the ping that is under way, and the time by which it has to be answered."""
        self._next_check = 0.0

    def assign(self, worker: WorkerId, node_id: str) -> ActorProxy[Aggregator]:
        if node_id not in self._by_node or has_failed(self._by_node[node_id].ping.remote(), timeout=0.05):
            options = {"num_cpus": 0, "max_concurrency": ANY_CONCURRENCY, **on_node(node_id)}
            self._by_node[node_id] = spawn(Aggregator, options, *self._arguments)
            self._ping(node_id, START_SECONDS)
        self._by_worker[worker] = self._by_node[node_id]
        return self._by_node[node_id]

    def remove(self, worker: WorkerId) -> None:
        if (aggregator := self._by_worker.pop(worker, None)) is not None:
            aggregator.leave.remote(worker)

    def end_silent_ones(self) -> list[str]:
        """Kill the aggregators that do not answer, and return the faults. Their workers then fail and are replaced."""
        if time.monotonic() < self._next_check:
            return []
        self._next_check = time.monotonic() + SILENT_SECONDS / 10
        faults = []
        for node_id, (ping, deadline) in list(self._pings.items()):
            if ray.wait([ping], timeout=0)[0]:
                self._ping(node_id, SILENT_SECONDS)
            elif time.monotonic() > deadline:
                del self._pings[node_id]
                ray.kill(self._by_node.pop(node_id))  # type: ignore[arg-type]
                faults.append(f"ended the aggregator of node {node_id[:8]}: it gave no answer")
        return faults

    def close(self) -> None:
        self._pings.clear()
        while self._by_node:
            ray.kill(self._by_node.popitem()[1])  # type: ignore[arg-type]

    def _ping(self, node_id: str, seconds: float) -> None:
        self._pings[node_id] = self._by_node[node_id].ping.remote(), time.monotonic() + seconds
