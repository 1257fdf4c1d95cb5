"""The learner's actor, whose methods all run on one event loop, and the driver's handle to it."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from ray_a3c.config import Config
from ray_a3c.errors import LearnerLost, RayDied, TrainingError
from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Push, Reply, RunSpec, Versions, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.runtime.actors import lifecycle
from ray_a3c.runtime.actors.lifecycle import TorchActor
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths, Process
from ray_a3c.runtime.runner import POLL_SECONDS, Start
from ray_a3c.runtime.transport.channel import Address, accept
from ray_a3c.runtime.transport.server import ModeServer

T = TypeVar("T")
CALL_SECONDS = 60.0


class LearnerActor(TorchActor):
    # Workers and aggregators call these.

    @ray.method
    async def join(self, worker: WorkerId, known: Versions) -> Reply:
        return await self.server.join(worker, known)

    @ray.method
    async def push(self, push: Push, known: Versions) -> Reply:
        return await self.server.push(push, known)

    @ray.method
    async def open_channel(self, address: Address) -> bool:
        return accept(address, self.server.push)

    @ray.method
    async def ask(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return await self.server.ask(method, arguments)

    # The driver calls these.

    @ray.method
    async def start(self, spec: RunSpec, start: Start) -> None:
        from ray_a3c.learner.learner import Learner
        from ray_a3c.models.devices import pick_device

        setting = spec.config.device
        device, warning = pick_device(setting != "cpu", insists=setting == "cuda", assigned=bool(ray.get_gpu_ids()))
        self.server = ModeServer(MODES[spec.config.mode](Learner(spec, start, device)))
        if warning:
            self.server.learner.reporter.warn(warning)

    @ray.method
    async def call(self, action: Callable[[ModeServer], Any]) -> Any:
        return action(self.server)

    @ray.method
    async def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        return await self.server.poll(max_reports, wait)

    @ray.method
    async def checkpoint(self, final: bool) -> LearnerStatus:
        return await self.server.checkpoint(final)


class LearnerHandle:
    """Turns the actor's death or silence into `LearnerLost`."""

    def __init__(self, config: Config, cluster: Cluster, paths: DriverPaths) -> None:
        self._options = {"max_concurrency": lifecycle.ANY_CONCURRENCY, **cluster.learner_options(config)}
        self.process: Process | None = None
        self.loss: LearnerLost | None = None
        self._cluster = cluster
        self._paths = paths
        self._spawn()

    def wait_until_ready(self, is_replacement: bool) -> None:
        """Wait for the actor to be placed and to load torch. One that freezes at once looks as if it were not placed.

        A replacement gets a second try, as there was room for the learner before it.
        """
        try:
            self._wait_for_placement()
        except TrainingError as error:
            if not is_replacement or isinstance(error, RayDied):
                raise
            lifecycle.kill([(self.actor, None)])
            self._spawn()
            self._wait_for_placement()
        self.process = self.get(self._attached)
        self.get(self._loaded, lifecycle.START_SECONDS)

    def call(self, action: Callable[[ModeServer], T]) -> T:
        """Call `action` with the learner's server, in its process."""
        return self.get(self.actor.call.remote(action))

    def get(self, call: "ray.ObjectRef[T]", timeout: float = CALL_SECONDS) -> T:
        if self.loss is not None:
            raise self.loss
        began = time.monotonic()
        try:
            return self._wait(call, timeout)
        except GetTimeoutError:
            self.loss = LearnerLost(f"it gave no answer for {time.monotonic() - began:.0f} s")
        except RayTaskError as error:
            if not isinstance(error.cause, LearnerLost):
                cause = lifecycle.fatal_cause(error)
                raise cause or TrainingError(f"the learner failed: {lifecycle.describe(error)}") from None
            self.loss = error.cause
        except RayError:
            self.loss = LearnerLost("its process died")
        self._cluster.require_ray()
        lifecycle.kill([(self.actor, self.process)])
        self.process = None
        raise self.loss

    def _spawn(self) -> None:
        self.actor = lifecycle.spawn(LearnerActor, self._options)
        self._attached = self.actor.attach.remote(self._paths)
        self._loaded = self.actor.load.remote(self._attached)

    def _wait_for_placement(self) -> None:
        for _ in lifecycle.waiting_for_placement("the learner", self._cluster):
            if ray.wait([self._attached], timeout=POLL_SECONDS)[0]:
                break

    def _wait(self, call: "ray.ObjectRef[T]", timeout: float) -> T:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return ray.get(call, timeout=1)
            except GetTimeoutError:
                self._cluster.require_ray()
                if self._cluster.interrupted():
                    deadline = min(deadline, time.monotonic() + lifecycle.HURRIED_SECONDS)
                if time.monotonic() > deadline:
                    raise
