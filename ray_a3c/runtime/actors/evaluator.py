"""The actor that plays held-out episodes beside training, and the driver's handle to it."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.actor import ActorProxy
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from ray_a3c.envs.contract import EnvCallTimer
from ray_a3c.learner.status import Snapshot
from ray_a3c.messages import RunSpec
from ray_a3c.runtime.actors import lifecycle
from ray_a3c.runtime.actors.heartbeat import Heartbeat, HeartbeatMonitor, HeartbeatSender
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths, Process
from ray_a3c.runtime.evaluation import Evaluator, Outcome, play_snapshot
from ray_a3c.worker.work_timer import LEAST_PATIENCE


class EvaluatorActor(lifecycle.TorchActor):
    @ray.method
    def play(self, heartbeats: HeartbeatSender, spec: RunSpec, snapshot: Snapshot) -> Outcome:
        timer = EnvCallTimer()
        began = time.monotonic()

        def measure() -> Heartbeat:
            if (current := timer.current) is None:
                return Heartbeat(0, "building the model", time.monotonic() - began, lifecycle.START_SECONDS)
            call, _, since = current
            return Heartbeat(0, call, time.monotonic() - since, LEAST_PATIENCE * call.startswith("the model"))

        with heartbeats.sending(measure):
            return play_snapshot(spec, snapshot, timer, lambda: False)


class EvaluatorHandle(Evaluator):
    """The driver's handle to the evaluator's actor. One that dies or hangs is replaced for the next snapshot."""

    def __init__(self, spec: RunSpec, cluster: Cluster, options: Callable[[], dict[str, Any]]) -> None:
        super().__init__(spec, cluster.interrupted)
        self._cluster = cluster
        self._options = options
        self._tasks = itertools.count()
        self._actor: ActorProxy[EvaluatorActor] | None = None
        self._spawn()

    def start(self, snapshot: Snapshot) -> None:
        actor = self._actor or self._spawn()
        self._task = next(self._tasks)
        self._started = time.monotonic()
        heartbeats = HeartbeatSender(self._monitor, self._task, min(1.0, self._spec.config.env_timeout / 4))
        self._call = actor.play.remote(heartbeats, self._spec, snapshot)
        self._heartbeat = self._monitor.read.remote([], False)

    def outcome(self, wait: float) -> Outcome | None:
        problem: str | None
        try:
            return ray.get(self._call, timeout=wait)
        except GetTimeoutError:
            problem = self._hang()
        except RayTaskError as error:
            problem = lifecycle.describe(error)
        except RayError:
            problem = "its process died"
        if problem:
            self._cluster.require_ray()
            self.close()
        return problem

    def close(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            process: Process | None = None
            with contextlib.suppress(RayError):
                process = ray.get(self._attached, timeout=0)
            lifecycle.kill([(actor, process), (self._monitor, None)])

    def _spawn(self) -> ActorProxy[EvaluatorActor]:
        self._monitor = lifecycle.spawn(HeartbeatMonitor, {"max_restarts": -1, **self._cluster.monitor_options()})
        self._actor = actor = lifecycle.spawn(EvaluatorActor, self._options())
        self._attached = actor.attach.remote(DriverPaths.here())
        self._loaded = actor.load.remote(self._attached)
        return actor

    def _hang(self) -> str | None:
        """Say why the evaluator counts as hung, if it does. This reads the previous check, so it never waits."""
        if not ray.wait([self._loaded], timeout=0)[0]:
            return "its process did not start" if time.monotonic() > self._started + lifecycle.START_SECONDS else None
        if not ray.wait([self._heartbeat], timeout=0)[0]:
            return None
        answer, self._heartbeat = self._heartbeat, self._monitor.read.remote([self._task], False)
        with contextlib.suppress(RayError):
            for heartbeat, silence in ray.get(answer).values():
                return heartbeat.problem(silence, self._spec.config.env_timeout)
        return None
