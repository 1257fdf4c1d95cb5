"""The learner's actor. It holds a mode, and all its methods run on one event loop, so updates never overlap."""

from collections.abc import Callable
from typing import Any

import ray

from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Push, Reply, RunSpec, Versions, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.runtime.actors.lifecycle import TorchActor
from ray_a3c.runtime.runner import Action, Start
from ray_a3c.runtime.transport.channel import Address, accept
from ray_a3c.runtime.transport.server import ModeServer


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

        device, warning = pick_device(
            spec.config.device != "cpu", spec.config.device == "cuda", bool(ray.get_gpu_ids())
        )
        self.server = ModeServer(MODES[spec.config.mode](Learner(spec, start, device)))
        if warning:
            self.server.learner.reporter.warn(warning)

    @ray.method
    async def ping(self) -> None:
        pass

    @ray.method
    async def add_workers(self, previous: list[WorkerId]) -> list[WorkerId]:
        return [self.server.learner.add_worker(worker) for worker in previous]

    @ray.method
    async def remove_worker(self, worker: WorkerId, sent: int, replaced: bool) -> bool:
        """Returns whether the worker ever delivered a gradient."""
        self.server.leave(worker, sent, replaced)
        return self.server.learner.ledger.has_received(worker)

    @ray.method
    async def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        return await self.server.poll(max_reports, wait)

    @ray.method
    async def checkpoint(self, final: bool) -> LearnerStatus:
        return await self.server.checkpoint(final)

    @ray.method
    async def tell(self, action: Action) -> None:
        action(self.server.learner)

    @ray.method
    async def stop(self, reason: str) -> None:
        self.server.stop(reason)
