"""Starting actors, waiting for them, reading their errors, and ending them."""

import re
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import ray
from ray.actor import ActorProxy
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from ray_a3c.errors import ConfigError, LearnerLost, TrainingError, logger
from ray_a3c.runtime.cluster.machine import load_torch
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths, Process, kill_anywhere, mark_this_process

T = TypeVar("T")
ANY_CONCURRENCY = 1_000_000
START_SECONDS = 600.0
HURRIED_SECONDS = 15.0
"""What one call may take once the user has asked to stop, or the learner is gone."""


class TorchActor:
    """An actor that loads torch in a call of its own, outside placement's time limit: on few cores that is slow."""

    @ray.method
    def attach(self, paths: DriverPaths) -> Process:
        paths.enter()
        return mark_this_process()

    @ray.method
    def load(self, attached: Any) -> None:
        """Import torch. An async actor may reorder its calls, unless this one takes the result of `attach`."""
        load_torch()


def spawn(actor_class: type[T], options: dict[str, Any], *arguments: Any) -> ActorProxy[T]:
    return ray.remote(actor_class).options(enable_task_events=False, **options).remote(*arguments)


def kill(actors: list[tuple[Any, Process | None]]) -> None:
    for actor, _ in actors:
        ray.kill(actor)
    kill_anywhere([process for _, process in actors if process is not None])


def waiting_for_placement(what: str, cluster: Cluster) -> Iterator[None]:
    """Iterate until the caller breaks. Ray would wait silently, and for ever, for an actor that it cannot place."""
    started = time.monotonic()
    warnings = 0
    while (waited := time.monotonic() - started) < cluster.placement_timeout:
        if waited > 10 + 30 * warnings:
            warnings += 1
            logger.warning("waiting for Ray to place %s: %d s of %d at most", what, waited, cluster.placement_timeout)
        cluster.require_ray()
        if cluster.interrupted():
            raise LearnerLost("the run was interrupted while it was being restored")
        yield
    raise TrainingError(f"Ray could not place {what} in {waited:.0f} s. {cluster.free_resources()}")


def fatal_cause(error: RayTaskError) -> Exception | None:
    """The error's cause, if it is one of our own, which a new process would not mend."""
    return error.cause if isinstance(error.cause, ConfigError | TrainingError) else None


def describe(error: RayTaskError) -> str:
    """Format a remote error as a headline and its traceback."""
    return f"{type(error.cause).__name__}: {error.cause}\n" + re.sub(r"\x1b\[[0-9;]*m", "", str(error))


def died_with_its_node(error: RayError) -> bool:
    """Whether the actor's node has died. Ray says so only in the error's text."""
    return isinstance(error, ActorDiedError) and "because its node has died" in str(error)


def has_failed(call: ray.ObjectRef, timeout: float) -> bool:
    """Whether the call raises within `timeout`."""
    try:
        ray.get(ray.wait([call], timeout=timeout)[0])
    except RayError:
        return True
    return False
