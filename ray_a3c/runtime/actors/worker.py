"""The worker's actor. It outlives a run of its loop, so that a new learner or trial needs no new processes."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray.actor import ActorProxy

from ray_a3c.config import Config
from ray_a3c.envs.contract import EnvCallTimer, Envs
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.messages import Probe, RunSpec, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.runtime.actors.aggregator import Aggregator
from ray_a3c.runtime.actors.heartbeat import Heartbeat, HeartbeatSender
from ray_a3c.runtime.actors.learner import LearnerActor
from ray_a3c.runtime.actors.lifecycle import TorchActor
from ray_a3c.runtime.transport.channel import channel_to
from ray_a3c.worker.work_timer import WorkTimer

if TYPE_CHECKING:
    from ray_a3c.worker.worker import Worker

    Endpoint = ActorProxy[LearnerActor] | ActorProxy[Aggregator]


@dataclass
class RayLink:
    learner: ActorProxy[LearnerActor]
    heartbeats: HeartbeatSender

    def should_stop(self) -> bool:
        return self.heartbeats.told_to_stop

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self.learner.ask.remote(method, arguments).future()


class WorkerActor(TorchActor):
    """Plays a worker. Its methods run on the process's main thread, which some simulators insist on."""

    def __init__(self) -> None:
        self._probe: Envs | None = None
        self._worker: Worker | None = None
        self._timer = EnvCallTimer()
        self._work_timer = WorkTimer()

    @ray.method
    def probe(self, heartbeats: HeartbeatSender, config: Config, source: EnvSource, run_dir: Path) -> Probe:
        from ray_a3c.worker.worker import open_envs

        with heartbeats.sending(self._heartbeat):
            self._close_probe()
            self._probe = open_envs(config.replace(envs_per_worker=1), source, run_dir, WorkerId(0, 0), self._timer)
        return Probe.of(self._probe)

    @ray.method
    def useful_workers(self, heartbeats: HeartbeatSender, spec: RunSpec) -> int:
        from ray_a3c.worker.profiling import useful_workers
        from ray_a3c.worker.worker import open_envs

        # A vector env's cost is mostly per call, so one row would say little.
        config = spec.config.replace(envs_per_worker=16 if spec.source.takes_count else 1)
        with heartbeats.sending(self._heartbeat):
            self._probe = open_envs(config, spec.source, spec.run_dir, WorkerId(0, 0), self._timer, self._probe)
            with self._work_timer.timing("trying the model"):
                return useful_workers(spec, self._probe)

    @ray.method
    def close_probe(self) -> None:
        self._close_probe()

    @ray.method
    def run(self, link: RayLink, spec: RunSpec, worker_id: WorkerId, endpoint: "Endpoint") -> int:
        """Play the mode's worker loop until it ends, close the envs, and return the number of gradients sent."""
        from ray_a3c.models.devices import pick_device
        from ray_a3c.worker.worker import Worker, open_envs

        config, on_gpu = spec.config, spec.config.gpus_per_worker > 0
        probe, self._probe, self._worker = self._probe, None, None
        self._work_timer = WorkTimer()
        with (
            link.heartbeats.sending(self._heartbeat),
            contextlib.closing(open_envs(config, spec.source, spec.run_dir, worker_id, self._timer, probe)) as envs,
        ):
            device, _ = pick_device(on_gpu, insists=on_gpu, assigned=bool(ray.get_gpu_ids()))
            commands = link.ask(lambda mode: mode.learner.commands.current).result()
            self._worker = worker = Worker(spec, worker_id, envs, link, commands, device, self._work_timer)
            size = worker.weights.values.nbytes * MODES[config.mode].learner_updates
            reply = ray.get(endpoint.join.remote(worker_id, worker.versions))
            loop = MODES[config.mode].run_worker(worker, reply)
            with contextlib.closing(loop), channel_to(endpoint, size) as send, contextlib.suppress(StopIteration):
                push = next(loop)
                while True:
                    push = loop.send(send(push, worker.versions))
        return worker.sent

    def _close_probe(self) -> None:
        probe, self._probe = self._probe, None
        if probe is not None:
            probe.close()

    def _heartbeat(self) -> Heartbeat:
        sent = self._worker.sent if self._worker else 0
        if current := self._timer.current:
            call, env_index, since = current
            return Heartbeat(sent, f"env {env_index}'s {call}", time.monotonic() - since)
        if work := self._work_timer.current:
            call, since, patience = work
            return Heartbeat(sent, call, time.monotonic() - max(since, self._timer.ended), patience)
        return Heartbeat(sent)
