"""The Ray that a run finds itself in: what it has, and where in it each actor goes."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_a3c.config import Config
from ray_a3c.runtime.placement import Capacity, learner_resources, worker_resources
from ray_a3c.runtime.processes import this_node

FIXED_PATIENCE = 60.0
GROWING_PATIENCE = 900.0


class Cluster:
    def __init__(self) -> None:
        self._nodes = [node for node in ray.nodes() if node["Alive"]]
        self.capacity = Capacity([node["Resources"] for node in self._nodes], "the cluster")
        self.patience = GROWING_PATIENCE if self.capacity.can_grow else FIXED_PATIENCE
        """Seconds to wait for an actor to be placed."""

    def worker_options(self, config: Config) -> dict[str, Any]:
        return {**worker_resources(config), "enable_task_events": False}

    def learner_options(self, config: Config) -> dict[str, Any]:
        place = NodeAffinitySchedulingStrategy(this_node(), soft=False)
        return {
            **learner_resources(config, self.capacity),
            "scheduling_strategy": place,
            "enable_task_events": False,
        }

    def free_resources(self) -> str:
        free, total = ray.available_resources(), ray.cluster_resources()
        counts = [f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU")]
        return f"{' and '.join(counts)} are free. Use fewer workers, or wait for the cluster's other work to end."
