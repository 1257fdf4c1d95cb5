"""The driver's handles to the worker actors: it starts them, watches them and replaces those that fail."""

import contextlib
import enum
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorProxy
from ray.exceptions import RayError, RayTaskError

from ray_a3c.config import Config
from ray_a3c.envs.fault_rate import FaultRate
from ray_a3c.errors import TrainingError
from ray_a3c.messages import WorkerId
from ray_a3c.runtime.actors import lifecycle
from ray_a3c.runtime.actors.heartbeat import HeartbeatMonitor, HeartbeatSender
from ray_a3c.runtime.actors.worker import WorkerActor
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths, Process, node_is_alive
from ray_a3c.runtime.runner import POLL_SECONDS

HEARTBEATS_PER_SECOND = 200
"""With more workers than this, each sends fewer than one a second."""


class Phase(enum.Enum):
    PLACING = enum.auto()
    LOADING = enum.auto()
    IDLE = enum.auto()
    BUSY = enum.auto()
    DONE = enum.auto()


@dataclass
class WorkerHandle:
    """One worker of the run, whichever process plays it."""

    id: WorkerId
    actor: ActorProxy[WorkerActor]
    call: ray.ObjectRef
    """The call that ends this phase."""
    phase: Phase = Phase.PLACING
    process: Process | None = None
    task: int = -1
    result: Any = None
    sent: int = 0
    failures: int = 0
    placed_at: float = 0.0
    respawned_at: float = math.inf


class WorkerPool:
    def __init__(self, config: Config, cluster: Cluster, on_exit: Callable[[WorkerHandle, bool], None]) -> None:
        """`on_exit` hears of each task that ends, and whether its worker is being replaced."""
        self.config = config
        self.paths = DriverPaths.here()
        self.faults: list[str] = []
        self.reset_fault_rate()
        self.last_call_seen = 0.0
        """When a worker was last found in a call to an env or the model, and not waiting for others."""
        self._cluster = cluster
        self._on_exit = on_exit
        self.handles: list[WorkerHandle] = []
        self._monitor = lifecycle.spawn(HeartbeatMonitor, {"max_restarts": -1, **cluster.monitor_options()})
        self._heartbeats = self._monitor.read.remote([], False)
        self._tasks = itertools.count()
        self._last_loss = time.monotonic()

    def reset_fault_rate(self) -> None:
        self._fault_rate = FaultRate("workers")
        self.env_steps = 0
        """The run's, when a worker was last replaced."""

    def grow(self, count: int) -> None:
        self.handles += [WorkerHandle(WorkerId(index, -1), *self._spawn()) for index in range(len(self.handles), count)]

    def in_phase(self, *phases: Phase) -> list[WorkerHandle]:
        return [handle for handle in self.handles if handle.phase in phases]

    def wait_for(self, count: int) -> None:
        """Wait until so many workers are idle. Those that were done count, and can take a new task."""
        while len(self.in_phase(Phase.IDLE, Phase.DONE)) < count:
            for _ in lifecycle.waiting_for_placement(f"{count} worker(s)", self._cluster):
                self.supervise(POLL_SECONDS)
                if len(self.handles) - len(self.in_phase(Phase.PLACING)) >= count:
                    break
        for handle in self.in_phase(Phase.DONE):
            handle.phase = Phase.IDLE

    def heartbeats_for(self, handle: WorkerHandle) -> HeartbeatSender:
        interval = min(max(1.0, len(self.handles) / HEARTBEATS_PER_SECOND), self.config.env_timeout / 4)
        handle.task = next(self._tasks)
        return HeartbeatSender(self._monitor, handle.task, interval)

    def assign(self, handle: WorkerHandle, call: ray.ObjectRef) -> None:
        handle.call = call
        handle.phase = Phase.BUSY
        handle.sent = 0

    def supervise(self, wait: float, stopping: bool = False, hurried: bool = False) -> None:
        """Handle the calls that end within `wait`, and replace hung workers.

        When `stopping`, busy workers are told to cut their rollouts short. When `hurried`, no call may take long.
        """
        calls = {handle.call: handle for handle in self.in_phase(Phase.PLACING, Phase.LOADING, Phase.BUSY)}
        if calls and ray.wait(list(calls), timeout=wait)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._end_phase(calls[call], stopping)
        self._check_heartbeats(stopping, hurried)
        for handle in self.in_phase(Phase.LOADING):
            if time.monotonic() > handle.placed_at + lifecycle.START_SECONDS:
                self.replace(handle, f"it did not load torch within {lifecycle.START_SECONDS:g} s", stopping)
        for handle in self.in_phase(Phase.PLACING):  # a process that freezes before its first answer looks the same
            if time.monotonic() > handle.respawned_at + self._cluster.placement_timeout / 2:
                self.respawn(handle)
                handle.respawned_at = math.inf

    def cut_rollouts_short(self) -> None:
        self._monitor.read.remote([handle.task for handle in self.in_phase(Phase.BUSY)], True)

    def require_a_worker(self) -> None:
        timeout = self._cluster.placement_timeout
        if len(self.in_phase(Phase.PLACING)) == len(self.handles) and time.monotonic() > self._last_loss + timeout:
            raise TrainingError(f"every worker is lost, and none was placed in {timeout:g} s.")

    def replace(self, handle: WorkerHandle, problem: str, stopping: bool, node_lost: bool = False) -> None:
        self._exit(handle, replaced=not stopping)  # if it is the learner that failed, this raises and blames no worker
        node_lost = node_lost or (handle.process is not None and not node_is_alive(handle.process.node_id))
        if node_lost:
            self._cluster.require_ray()
            problem = "its node was lost"
        self.respawn(handle)
        if not (node_lost or stopping):
            handle.failures += 1
            if handle.failures > self.config.max_failures:
                raise TrainingError(f"worker {handle.id.index} failed {handle.failures} time(s) in a row: {problem}")
            spare = len(self.handles) + self.config.max_failures
            self._fault_rate.count(f"worker {handle.id.index}: {problem}", self.env_steps, spare)
        self.faults.append(f"{'ended' if stopping else 'replaced'} worker {handle.id.index}: {problem}")

    def respawn(self, handle: WorkerHandle) -> None:
        lifecycle.kill([(handle.actor, handle.process)])
        if handle.phase is not Phase.PLACING:
            self._last_loss = time.monotonic()
        handle.actor, handle.call = self._spawn()
        handle.phase = Phase.PLACING
        handle.process = None
        handle.respawned_at = time.monotonic()

    def actors(self) -> list[tuple[Any, Process | None]]:
        return [(self._monitor, None), *((handle.actor, handle.process) for handle in self.handles)]

    def _spawn(self) -> tuple[ActorProxy[WorkerActor], ray.ObjectRef]:
        actor = lifecycle.spawn(WorkerActor, self._cluster.worker_options(self.config))
        return actor, actor.attach.remote(self.paths)

    def _check_heartbeats(self, stopping: bool, hurried: bool) -> None:
        """Replace hung workers. This reads the previous check, so a monitor that is restarting holds nothing up."""
        if not ray.wait([self._heartbeats], timeout=0)[0]:
            return
        timeout = min(self.config.env_timeout, lifecycle.HURRIED_SECONDS if hurried else math.inf)
        busy = {handle.task: handle for handle in self.in_phase(Phase.BUSY)}
        heartbeats = {}
        with contextlib.suppress(RayError):
            heartbeats = ray.get(self._heartbeats)
        self._heartbeats = self._monitor.read.remote(list(busy), stopping)
        for task in busy.keys() & heartbeats.keys():
            heartbeat, silence = heartbeats[task]
            busy[task].sent = heartbeat.sent
            if heartbeat.call is not None:
                self.last_call_seen = time.monotonic()
            if problem := heartbeat.problem(silence, timeout, hurried):
                self.replace(busy[task], problem, stopping)

    def _end_phase(self, handle: WorkerHandle, stopping: bool) -> None:
        try:
            handle.result = ray.get(handle.call)
        except RayTaskError as error:
            if (fatal := lifecycle.fatal_cause(error)) is None:
                self.replace(handle, lifecycle.describe(error), stopping)
                return
            self._exit(handle, replaced=False)
            if not stopping:
                raise fatal from None
        except RayError as error:
            self.replace(handle, f"its process died\n{error}", stopping, lifecycle.died_with_its_node(error))
        else:
            if handle.phase is Phase.PLACING:
                handle.process = handle.result
                handle.call = handle.actor.load.remote(handle.process)
                handle.phase = Phase.LOADING
                handle.placed_at = time.monotonic()
            elif handle.phase is Phase.LOADING:
                handle.phase = Phase.IDLE
            else:
                handle.sent = handle.result if isinstance(handle.result, int) else 0
                self._exit(handle, replaced=False)

    def _exit(self, handle: WorkerHandle, replaced: bool) -> None:
        if handle.phase is Phase.BUSY:
            self._on_exit(handle, replaced)
            handle.phase = Phase.DONE
