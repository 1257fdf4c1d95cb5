"""The Ray that a run finds itself in: what it has, and where in it each actor goes."""

import logging
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_a3c.config import Config
from ray_a3c.runtime.autoscaling import autoscaler_limits
from ray_a3c.runtime.placement import Capacity, learner_resources, worker_resources
from ray_a3c.runtime.processes import this_node

FIXED_PATIENCE = 60.0
GROWING_PATIENCE = 900.0
MARKET = "ray.io/market-type"
logger = logging.getLogger("ray_a3c")


class Cluster:
    def __init__(self, mode: str) -> None:
        nodes = [node for node in ray.nodes() if node["Alive"]]
        self._one_node = mode == "hogwild"
        # The learner is the one actor whose loss costs progress, so it is never put on a spot node.
        self._steady = {node["NodeID"]: node["Resources"] for node in nodes if node["Labels"].get(MARKET) != "spot"}
        limits = autoscaler_limits(len(nodes))
        self.capacity = Capacity([node["Resources"] for node in nodes], is_cluster=True, limits=limits)
        if self._one_node:
            here = [node["Resources"] for node in nodes if node["NodeID"] == this_node()]
            self.capacity = Capacity(here, is_cluster=True, has_other_nodes=len(nodes) > 1 or self.capacity.can_grow)

    @property
    def patience(self) -> float:
        """Seconds to wait for an actor to be placed."""
        return GROWING_PATIENCE if self.capacity.can_grow else FIXED_PATIENCE

    def worker_options(self, config: Config) -> dict[str, Any]:
        return worker_resources(config) | (_on_this_node() if self._one_node else {})

    def learner_options(self, config: Config) -> dict[str, Any]:
        resources = learner_resources(config, self.capacity)
        if resources["num_gpus"] and config.device == "auto" and not self._gpu_is_free():
            logger.warning("no GPU is free outside spot nodes, so the learner runs on a CPU")
            resources["num_gpus"] = 0
        here = self._steady.get(this_node())
        if self._one_node:
            return resources | _on_this_node()
        if here is None or here.get("GPU", 0) < resources["num_gpus"]:
            return {**resources, "label_selector": {MARKET: "!spot"}}
        if here.get("CPU", 0) < 1:
            resources["num_cpus"] = 0
        return resources | _on_this_node()

    def free_resources(self) -> str:
        free, total = ray.available_resources(), ray.cluster_resources()
        counts = [f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU")]
        return f"{' and '.join(counts)} are free. Use fewer workers, or wait for the cluster's other work to end."

    def _gpu_is_free(self) -> bool:
        """A learner that has just ended takes a moment to give its GPU back."""
        for _ in range(30 if any(resources.get("GPU") for resources in self._steady.values()) else 0):
            free = ray._private.state.available_resources_per_node()
            if any(free.get(node_id, {}).get("GPU", 0) > 0 for node_id in self._steady):
                return True
            time.sleep(0.1)
        return False


def _on_this_node() -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(this_node(), soft=False)}
