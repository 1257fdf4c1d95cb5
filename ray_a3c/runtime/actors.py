"""Waiting for actors, reading their errors, and ending them."""

import logging
import re
import time
from collections.abc import Iterator
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.runtime.cluster import Cluster
from ray_a3c.runtime.processes import Process, kill_anywhere

ANY_CONCURRENCY = 1_000_000
logger = logging.getLogger("ray_a3c")


def waiting_for_a_place(what: str, cluster: Cluster) -> Iterator[None]:
    """Loop until told otherwise. Ray waits in silence, and for ever, for an actor that it cannot place."""
    started, told = time.monotonic(), 0
    while (waited := time.monotonic() - started) < cluster.patience:
        if waited > 10 + 30 * told:
            told += 1
            logger.warning("waiting for Ray to place %s: %d s of %d at most", what, waited, cluster.patience)
        yield
    raise TrainingError(f"Ray could not place {what} in {waited:.0f} s. {cluster.free_resources()}")


def own_error(error: RayTaskError) -> Exception | None:
    """An error of ours, which replacing a process would not mend."""
    return error.cause if isinstance(error.cause, ConfigError | TrainingError) else None


def describe(error: RayTaskError) -> str:
    """A headline, then the remote traceback."""
    return f"{type(error.cause).__name__}: {error.cause}\n" + re.sub(r"\x1b\[[0-9;]*m", "", str(error))


def died_with_its_node(error: RayError) -> bool:
    """Ray says so only in words. It is all there is to go by for an actor that never told us its node."""
    return isinstance(error, ActorDiedError) and "because its node has died" in str(error)


def has_died(actor: Any, patience: float) -> bool:
    """An actor that is still starting has not."""
    call = actor.__ray_ready__.remote()
    try:
        ray.get(ray.wait([call], timeout=patience)[0])
    except RayError:
        return True
    return False


def kill(actors: list[tuple[Any, Process | None]]) -> None:
    for actor, _ in actors:
        if actor is not None:
            ray.kill(actor)
    kill_anywhere([process for _, process in actors if process is not None])
