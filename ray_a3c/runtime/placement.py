"""What each actor asks Ray for, and refusing at once what can never be placed."""

import math
from dataclasses import dataclass
from typing import Any

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError

WORKERS_FOR_A_LEARNER_CORE = 8


@dataclass(frozen=True)
class Capacity:
    """The CPUs and GPUs of each node, or bundle, that a run may use."""

    nodes: list[dict[str, float]]
    name: str
    can_grow: bool = False

    def total(self, resource: str) -> float:
        return sum(node.get(resource, 0) for node in self.nodes)

    def workers_that_fit(self, config: Config) -> int:
        return sum(math.floor(node.get("CPU", 0) / config.cpus_per_worker + 1e-9) for node in self.nodes)


def with_workers(config: Config, capacity: Capacity) -> Config:
    """`config` with its number of workers settled, or an error that shows the arithmetic."""
    if config.device == "cuda" and not capacity.total("GPU") and not capacity.can_grow:
        raise ConfigError(f"device is cuda, and {capacity.name} has no GPU that torch can use. Use --device cpu.")
    fit, cpus = capacity.workers_that_fit(config), capacity.total("CPU")
    workers = config.workers
    if workers is None:
        workers = max(config.min_workers or 1, min(fit, int(cpus)))
    needed = min(config.min_workers or workers, workers) if capacity.name == "the cluster" else workers
    if needed > fit and not capacity.can_grow:
        ways = [f"--workers {fit}"] * (fit > 0) + ["a smaller --cpus-per-worker"]
        ways.append("--min-workers" if capacity.name == "the cluster" else "--address to join a cluster")
        raise ConfigError(
            f"{needed} workers need {needed * config.cpus_per_worker:g} CPUs, and {capacity.name} has {cpus:g}. "
            f"Use {', '.join(ways[:-1])}, or {ways[-1]}."
        )
    return config.replace(workers=workers)


def worker_resources(config: Config) -> dict[str, Any]:
    return {"num_cpus": config.cpus_per_worker, "num_gpus": 0}


def learner_resources(config: Config, capacity: Capacity) -> dict[str, Any]:
    """With few workers the learner is mostly idle, and a core of its own would be a worker lost."""
    workers = config.workers or 0
    spare_core = capacity.can_grow or capacity.total("CPU") >= workers * config.cpus_per_worker + 1
    on_gpu = config.device == "cuda" or (config.device == "auto" and capacity.total("GPU") >= 1)
    return {"num_cpus": int(workers >= WORKERS_FOR_A_LEARNER_CORE and spare_core), "num_gpus": int(on_gpu)}
