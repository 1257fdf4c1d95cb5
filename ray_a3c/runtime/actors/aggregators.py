"""The driver's handles to the aggregators: one on each node that is not the learner's."""

import time

import ray
from ray.actor import ActorProxy

from ray_a3c.messages import WorkerId
from ray_a3c.runtime.actors.aggregator import Aggregator
from ray_a3c.runtime.actors.learner import LearnerActor
from ray_a3c.runtime.actors.lifecycle import ANY_CONCURRENCY, START_SECONDS, has_failed, spawn
from ray_a3c.runtime.cluster.processes import on_node

SILENT_SECONDS = 60.0


class Aggregators:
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
        """Their workers then fail, and are replaced with a new aggregator. Returns the faults."""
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
