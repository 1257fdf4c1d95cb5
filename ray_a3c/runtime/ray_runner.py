"""The runner on Ray. It ties a pool of worker actors to a learner actor, through an aggregator on each other node."""

import contextlib
import math
import time
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.actor import ActorProxy

from ray_a3c.config import Config
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.errors import LearnerLost, RayDied, TrainingError
from ray_a3c.learner.status import LearnerState, LearnerStatus
from ray_a3c.messages import Probe, RunSpec, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.runtime.actors import lifecycle
from ray_a3c.runtime.actors.aggregator import Aggregators
from ray_a3c.runtime.actors.evaluator import EvaluatorHandle
from ray_a3c.runtime.actors.heartbeat import HeartbeatSender
from ray_a3c.runtime.actors.learner import LearnerHandle
from ray_a3c.runtime.actors.lifecycle import HURRIED_SECONDS, START_SECONDS
from ray_a3c.runtime.actors.worker import RayLink, WorkerActor
from ray_a3c.runtime.actors.worker_pool import Phase, WorkerHandle, WorkerPool
from ray_a3c.runtime.cluster.capacity import with_workers
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import on_node
from ray_a3c.runtime.runner import POLL_SECONDS, Action, Start

T = TypeVar("T")
FIRST_WORKERS = 4
"""A run that does not name its workers starts these, and more if its env turns out to be costly enough."""


class RayRunner:
    def __init__(self, config: Config, cluster: Cluster) -> None:
        self.config = with_workers(config, cluster.capacity)
        self.pool = WorkerPool(self.config, cluster, self._remove_worker)
        # Timing must not decide the workers of a mode that repeats by seed, and aggregators spare a cluster's learner.
        measured = config.workers is None and config.mode == "a3c" and cluster.is_one_node
        workers = self.config.workers or 0
        self.pool.grow(min(workers, max(FIRST_WORKERS, config.min_workers or 0)) if measured else workers)
        self.learner = LearnerHandle(self.config, cluster, self.pool.paths)
        self._cluster = cluster
        self._mode = MODES[config.mode]
        self._aggregators = Aggregators(self.learner.actor, self._mode.in_rounds)
        self._next_check = 0.0
        self._unread: ray.ObjectRef[LearnerStatus] | None = None

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Probe:
        pool = self.pool
        pool.config = config
        for handle in pool.handles:  # the same actors may serve one run after another
            handle.id = WorkerId(handle.id.index, -1)
            handle.failures = 0
        return self._first_worker_does(lambda actor, beats: actor.probe.remote(beats, config, source, run_dir))

    def useful_workers(self, spec: RunSpec) -> int:
        most = self.config.workers or 0
        if len(self.pool.handles) == most:
            return most
        useful = self._first_worker_does(lambda actor, beats: actor.useful_workers.remote(beats, spec))
        return min(max(useful, len(self.pool.handles)), most)

    def start(self, spec: RunSpec, start: Start) -> None:
        self._spec = spec
        self.pool.config = spec.config
        self.pool.reset_fault_rate()  # the steps may have gone back
        self._unread = None
        self._aggregators.close()
        if (loss := self.learner.loss) is not None:
            steps = start.policy.env_steps if isinstance(start, LearnerState) else 0
            self.pool.faults.append(f"restoring the learner from step {steps}: {loss}")
            self.learner = LearnerHandle(spec.config, self._cluster, self.pool.paths)
            self._release_workers()
        self.learner.wait_until_ready(is_replacement=loss is not None)
        self.pool.grow(spec.config.workers or 0)
        # A run that is under way does not wait for workers that it has lost.
        self.pool.wait_for(1 if loss else spec.config.min_workers or len(self.pool.handles))
        self._aggregators = Aggregators(self.learner.actor, self._mode.in_rounds)
        clones = start is None and spec.config.demonstrations is not None  # which takes as long as it takes
        self.learner.get(self.learner.actor.start.remote(spec, start), math.inf if clones else START_SECONDS)

    def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        if time.monotonic() > self._next_check:  # first, so that no error comes between a status and its record
            self.pool.supervise(0)
            self.pool.require_a_worker()
            self.pool.faults += self._aggregators.end_silent_ones()
            self._next_check = time.monotonic() + POLL_SECONDS
        if idle := self.pool.in_phase(Phase.IDLE):
            previous = [handle.id for handle in idle]
            ids = self.learner.call(lambda server: list(map(server.learner.add_worker, previous)))
            for handle, worker_id in zip(idle, ids, strict=True):
                self._launch(handle, worker_id)
        return self._status(self.learner.actor.poll.remote(max_reports, wait))

    def checkpoint(self, final: bool = False) -> LearnerStatus:
        """Wait for the learner's state. Workers are supervised meanwhile, as in some modes they hold the weights."""
        call = self._unread = self._unread or self.learner.actor.checkpoint.remote(final)  # an error loses no status
        while self.learner.loss is None and not ray.wait([call], timeout=POLL_SECONDS)[0]:
            self.learner.call(lambda server: None)  # which notices a learner that hangs
            self.pool.supervise(0, hurried=self._cluster.interrupted())
        self._unread = None
        return self._status(call)

    def tell(self, action: Action) -> None:
        self.learner.call(lambda server: action(server.learner))

    def evaluator(self, spec: RunSpec) -> EvaluatorHandle:
        def beside_a_worker() -> dict[str, Any]:
            """Place the actor on a worker's node, as the env may run only there. It is mostly idle, so takes no CPU."""
            nodes = [handle.process.node_id for handle in self.pool.handles if handle.process]
            return {"num_cpus": 0, **(on_node(nodes[0], soft=True) if nodes else {})}

        return EvaluatorHandle(spec, self._cluster, beside_a_worker)

    def stop(self, reason: str, hurry: Callable[[], bool]) -> None:
        pool, timeout = self.pool, self.pool.config.env_timeout
        # Heartbeats time only single calls, so the whole wait needs a limit too.
        began = time.monotonic()
        deadline = began + (timeout + HURRIED_SECONDS) * (pool.config.envs_per_worker + 1)
        try:
            self.learner.call(lambda server: server.stop(reason))
            while pool.in_phase(Phase.BUSY) and time.monotonic() < deadline:
                self._cluster.require_ray()
                pool.supervise(POLL_SECONDS, stopping=True, hurried=hurry())
                if hurry() and time.monotonic() > max(began, pool.last_call_seen) + 2 * HURRIED_SECONDS:
                    break
        except RayDied:
            raise
        except (LearnerLost, TrainingError):
            self._release_workers()
            raise
        for handle in pool.in_phase(Phase.BUSY):
            pool.replace(handle, "it did not stop", stopping=True)
        pool.wait_for(0)

    def close(self) -> None:
        self._aggregators.close()
        if (first := self.pool.handles[0]).phase in (Phase.IDLE, Phase.DONE):
            with contextlib.suppress(ray.exceptions.RayError, RayDied):
                self._cluster.require_ray()
                ray.get(first.actor.close_probe.remote(), timeout=HURRIED_SECONDS)
        lifecycle.kill([(self.learner.actor, self.learner.process), *self.pool.actors()])

    def _first_worker_does(self, task: "Callable[[ActorProxy[WorkerActor], HeartbeatSender], ray.ObjectRef[T]]") -> T:
        """Run a task that builds env 0 before training starts, and try it again if its worker fails."""
        pool = self.pool
        while True:
            pool.wait_for(pool.config.min_workers or len(pool.handles))
            handle = pool.in_phase(Phase.IDLE)[0]
            pool.assign(handle, task(handle.actor, pool.heartbeats_for(handle)))
            while handle.phase is Phase.BUSY:
                self._cluster.require_ray()
                pool.supervise(POLL_SECONDS)
            if handle.phase is Phase.DONE:
                if handle.id.index:  # only worker 0 may keep env 0
                    ray.wait([handle.actor.close_probe.remote()], timeout=pool.config.env_timeout)
                return handle.result

    def _launch(self, handle: WorkerHandle, worker_id: WorkerId) -> None:
        assert handle.process is not None
        assert self.learner.process is not None
        spec, learner, node_id = self._spec, self.learner.actor, handle.process.node_id
        aggregated = spec.config.sum_on_nodes and self._mode.learner_updates and node_id != self.learner.process.node_id
        endpoint = self._aggregators.assign(worker_id, node_id) if aggregated else learner
        handle.id = worker_id
        link = RayLink(learner, self.pool.heartbeats_for(handle))
        self.pool.assign(handle, handle.actor.run.remote(link, spec, worker_id, endpoint))

    def _remove_worker(self, handle: WorkerHandle, replaced: bool) -> None:
        if handle.id.incarnation >= 0:  # otherwise it was only probing
            self._aggregators.remove(handle.id)
            if self.learner.call(methodcaller("leave", handle.id, handle.sent, replaced)):
                handle.failures = 0
            if replaced:
                self.pool.env_steps = self.learner.call(lambda server: server.learner.state.env_steps)

    def _release_workers(self) -> None:
        """Free the workers of a lost learner. They notice at their next push, close their envs, and wait for a task."""
        orphans = self.pool.in_phase(Phase.BUSY)
        calls = [handle.call for handle in orphans]
        self.pool.cut_rollouts_short()
        returned = ray.wait(calls, num_returns=len(calls), timeout=HURRIED_SECONDS)[0] if calls else []
        for handle in orphans:
            if handle.call in returned and not lifecycle.has_failed(handle.actor.close_probe.remote(), HURRIED_SECONDS):
                handle.phase = Phase.DONE
            else:
                self.pool.respawn(handle)

    def _status(self, call: "ray.ObjectRef[LearnerStatus]") -> LearnerStatus:
        status = self.learner.get(call)
        status.faults[:0], self.pool.faults = self.pool.faults, []
        return status
