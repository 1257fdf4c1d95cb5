"""The driver's side of the relays: one on each node that is not the learner's."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_a3c.rl.messages import Sender
from ray_a3c.runtime.actors import ANY_CONCURRENCY, has_died
from ray_a3c.runtime.relay import Relay


class Relays:
    def __init__(self) -> None:
        self._by_node: dict[str, Any] = {}
        self._by_sender: dict[Sender, Any] = {}

    def enter(self, sender: Sender, node_id: str, hub: Any, in_rounds: bool) -> Any:
        """The relay that this worker is to push to."""
        if node_id not in self._by_node or has_died(self._by_node[node_id], patience=0.05):
            place = NodeAffinitySchedulingStrategy(node_id, soft=False)
            options = {"num_cpus": 0, "max_concurrency": ANY_CONCURRENCY, "enable_task_events": False}
            self._by_node[node_id] = (
                ray.remote(Relay).options(scheduling_strategy=place, **options).remote(hub, in_rounds)
            )
        self._by_sender[sender] = self._by_node[node_id]
        return self._by_node[node_id]

    def leave(self, sender: Sender) -> None:
        if (relay := self._by_sender.pop(sender, None)) is not None:
            relay.leave.remote(sender)

    def close(self) -> None:
        self._by_sender.clear()
        while self._by_node:
            ray.kill(self._by_node.popitem()[1])
