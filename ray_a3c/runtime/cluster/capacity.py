"""What each actor asks Ray for, and refusing at once what can never be placed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError

WORKERS_FOR_A_LEARNER_CORE = 8


@dataclass(frozen=True)
class Capacity:
    nodes: list[dict[str, float]]
    """The resources of each node."""
    is_cluster: bool = False
    limits: Mapping[str, float] = field(default_factory=dict)
    """The totals to which an autoscaler may grow the cluster."""
    has_other_nodes: bool = False
    """The cluster has more nodes, which this run cannot use."""

    @property
    def name(self) -> str:
        return "the cluster" if self.is_cluster else "this machine"

    @property
    def can_grow(self) -> bool:
        return any(self.most(resource) > self.total(resource) for resource in ("CPU", "GPU"))

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0) for node in self.nodes)

    def most(self, resource: str) -> float:
        return max(self.total(resource), self.limits.get(resource, 0))

    def fit(self, resource: str, each: float) -> int:
        """How many actors that take `each` fit, once the cluster is fully grown."""
        growth = self.most(resource) - self.total(resource)
        return sum(math.floor(amount / each + 1e-9) for amount in (growth, *(n.get(resource, 0) for n in self.nodes)))

    def require(self, resource: str, amounts: list[float], subject: str, advice: str) -> int:
        """How many sets of actors fit, where each actor takes one of `amounts`. It is an error if none does."""
        needed, largest = sum(amounts), max(amounts)
        count = min(int(self.most(resource) / needed + 1e-9), self.fit(resource, largest) // amounts.count(largest))
        if not count:
            raise ConfigError(
                f"{subject} {needed:g} {resource}s, and {self.name} has "
                f"{'at most ' * self.can_grow}{self.most(resource):g}. {advice}"
            )
        return count


def with_workers(config: Config, capacity: Capacity) -> Config:
    """Settle the number of workers, or refuse with the arithmetic."""
    if config.device == "cuda" and not capacity.most("GPU"):
        raise ConfigError(f"device is cuda, and {capacity.name} has no GPU that torch can use. Use --device cpu.")
    demands = {name: each for name, each in worker_bundle(config).items() if each}
    workers = config.workers
    if workers is None:
        room = min(int(capacity.total("CPU")), *(capacity.fit(name, each) for name, each in demands.items()))
        if config.device == "cuda" and config.gpus_per_worker:  # the learner takes a worker's share
            room = min(room, capacity.fit("GPU", config.gpus_per_worker) - 1)
        workers = max(config.min_workers or 1, room)
    needed = min(config.min_workers or workers, workers) if capacity.is_cluster else workers
    if config.mode == "hogwild" and capacity.has_other_nodes and needed > capacity.fit("CPU", config.cpus_per_worker):
        raise ConfigError(
            f"hogwild's workers share memory, so all must be on this node: {needed} need "
            f"{needed * config.cpus_per_worker:g} CPUs, and it has {capacity.total('CPU'):g}. Use --mode a3c."
        )
    if config.device == "cuda" and workers * config.gpus_per_worker >= capacity.most("GPU") and workers:
        raise ConfigError("the workers leave no GPU for the learner. Lower --gpus-per-worker, or use --device auto.")
    for name, each in demands.items() if needed else ():
        ways = [f"--workers {fit}" for fit in [capacity.fit(name, each)] if fit]
        ways += [f"a smaller --{name.lower()}s-per-worker"]
        last = "--min-workers" if capacity.is_cluster else "--address to join a cluster"
        capacity.require(name, [each] * needed, f"{needed} workers need", f"Use {', '.join(ways)}, or {last}.")
    return config.replace(workers=workers)


def worker_bundle(config: Config) -> dict[str, float]:
    return {"CPU": config.cpus_per_worker, "GPU": config.gpus_per_worker}


def worker_resources(config: Config) -> dict[str, Any]:
    return {"num_cpus": config.cpus_per_worker, "num_gpus": config.gpus_per_worker}


def learner_resources(config: Config, capacity: Capacity) -> dict[str, Any]:
    """What the learner reserves. With few workers it is mostly idle, and takes no core from them."""
    if config.mode not in ("a3c", "a2c"):
        return {"num_cpus": 0, "num_gpus": 0}
    workers = config.workers or 0
    spare_core = capacity.most("CPU") >= workers * config.cpus_per_worker + 1
    spare_gpu = min(1.0, math.floor(1e4 * (capacity.total("GPU") - workers * config.gpus_per_worker) + 1e-6) / 1e4)
    gpus = 0.0 if config.device == "cpu" or (config.device == "auto" and spare_gpu <= 0) else 1.0
    if gpus and config.gpus_per_worker and spare_gpu > 0:
        gpus = min(spare_gpu, config.gpus_per_worker)  # a worker's share, which fits wherever a worker would
    return {"num_cpus": int(workers >= WORKERS_FOR_A_LEARNER_CORE and spare_core), "num_gpus": gpus}
