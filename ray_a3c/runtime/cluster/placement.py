"""The Ray that a run finds itself in: what it has, and where in it each actor goes."""

import socket
import time
from collections.abc import Callable
from typing import Any

import ray

from ray_a3c.config import Config
from ray_a3c.errors import RayDied, logger
from ray_a3c.runtime.cluster import ray_private
from ray_a3c.runtime.cluster.autoscaling import autoscaler_limits
from ray_a3c.runtime.cluster.capacity import Capacity, learner_resources, worker_resources
from ray_a3c.runtime.cluster.processes import on_node, this_node

FIXED_TIMEOUT = 60.0
GROWING_TIMEOUT = 900.0
MARKET = "ray.io/market-type"


class Cluster:
    def __init__(self, mode: str, interrupted: Callable[[], bool] = lambda: False) -> None:
        self.interrupted = interrupted
        """Whether the user has asked to stop, after which nothing may wait long."""
        nodes = [node for node in ray.nodes() if node["Alive"]]
        self._raylets = [
            (node["NodeManagerAddress"], node["NodeManagerPort"]) for node in nodes if node["NodeID"] == this_node()
        ]
        self._one_node = mode == "hogwild"
        # The learner is the one actor whose loss costs progress, so it is never put on a spot node.
        self._on_demand = {node["NodeID"]: node["Resources"] for node in nodes if node["Labels"].get(MARKET) != "spot"}
        limits = autoscaler_limits(len(nodes))
        self.capacity = Capacity([node["Resources"] for node in nodes], is_cluster=True, limits=limits)
        if self._one_node:
            here = [node["Resources"] for node in nodes if node["NodeID"] == this_node()]
            self.capacity = Capacity(here, is_cluster=True, has_other_nodes=len(nodes) > 1 or self.capacity.can_grow)

    @property
    def placement_timeout(self) -> float:
        return GROWING_TIMEOUT if self.capacity.can_grow else FIXED_TIMEOUT

    @property
    def is_one_node(self) -> bool:
        return len(self.capacity.nodes) == 1 and not self.capacity.can_grow

    def require_ray(self) -> None:
        """Raise if this node's raylet has died. Ray's own calls would only time out, one after another."""
        for address in self._raylets:
            try:
                socket.create_connection(address, timeout=1).close()
            except ConnectionRefusedError:
                raise RayDied("Ray died on this machine, perhaps for lack of memory or disk space.") from None
            except OSError:
                pass  # it is only busy

    def worker_options(self, config: Config) -> dict[str, Any]:
        return worker_resources(config) | (on_node(this_node()) if self._one_node else {})

    def learner_options(self, config: Config) -> dict[str, Any]:
        resources = learner_resources(config, self.capacity)
        if resources["num_gpus"] and config.device == "auto" and not self._gpu_is_free():
            logger.warning("no GPU is free outside spot nodes, so the learner runs on a CPU")
            resources["num_gpus"] = 0
        here = self._on_demand.get(this_node())
        if self._one_node:
            return resources | on_node(this_node())
        if here is None or here.get("GPU", 0) < resources["num_gpus"]:
            return {**resources, "label_selector": {MARKET: "!spot"}}
        if here.get("CPU", 0) < 1:
            resources["num_cpus"] = 0
        return resources | on_node(this_node())

    def monitor_options(self) -> dict[str, Any]:
        return {"num_cpus": 0, **on_node(this_node())}

    def free_resources(self) -> str:
        free, total = ray.available_resources(), ray.cluster_resources()
        counts = [f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU")]
        return f"{' and '.join(counts)} are free. Use fewer workers, or wait for the cluster's other work to end."

    def _gpu_is_free(self) -> bool:
        """Whether a GPU comes free within 3 s. A learner that has just ended takes a moment to give its own back."""
        for _ in range(30 if any(resources.get("GPU") for resources in self._on_demand.values()) else 0):
            free = ray_private.free_resources_by_node()
            if any(free.get(node_id, {}).get("GPU", 0) > 0 for node_id in self._on_demand):
                return True
            time.sleep(0.1)
        return False
