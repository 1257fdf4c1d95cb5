"""The learner's actor. A mode subclasses it to say what a push does; the rest is the same in all."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import ray

from ray_a3c.errors import ConfigError
from ray_a3c.rl.messages import Gradient, News, Push, Reply, Sender, Setup, State
from ray_a3c.runtime.crew import POLL_SECONDS
from ray_a3c.runtime.machine import load_torch
from ray_a3c.runtime.processes import Home, Process, settle
from ray_a3c.runtime.pulses import FIRST_PULSE_SECONDS, Pulse

if TYPE_CHECKING:
    from ray_a3c.rl.learner import Learner
    from ray_a3c.rl.worker import Worker


class Hub(ABC):
    """All methods run on one event loop, so no update ever overlaps another, and no lock is needed.

    When a report is due, pushes wait at a gate until the driver has taken it and asks for more. Between
    two calls of `Trainer.step` the learner is therefore exactly as the report says.
    """

    learner: "Learner"

    def __init__(self) -> None:
        self.members: set[Sender] = set()
        self._pulses: dict[Sender, tuple[Pulse, float]] = {}
        self._delivered: set[Sender] = set()
        self._halting = False

    @staticmethod
    def work(worker: "Worker", hub: Any) -> None:
        """The worker's side, which runs in the worker's process."""
        reply = ray.get(hub.join.remote(worker.sender))
        while not reply.stop:
            reply = ray.get(hub.push.remote(worker.sender, worker.work(reply)))

    @abstractmethod
    async def exchange(self, sender: Sender, push: Push) -> Reply:
        """The learner's side."""

    def begin(self) -> None:
        """Set up the mode's own state, once the learner is built."""

    def left(self, sender: Sender) -> None:
        """A worker has finished or died."""

    # Called by workers.

    async def join(self, sender: Sender) -> Reply:
        self.learner.books.start_clock()
        return self.learner.reply()

    async def push(self, sender: Sender, push: Push) -> Reply:
        books = self.learner.books
        while not self._gate.is_set():
            await self._gate.wait()
        if isinstance(push, Gradient):
            self._delivered.update(receipt.sender for receipt in push.receipts)
            books.interval.learner_bytes += push.values.nbytes
        reply = await self.exchange(sender, push)
        books.interval.learner_bytes += 0 if reply.weights is None else reply.weights.nbytes
        return reply

    async def pulse(self, sender: Sender, pulse: Pulse) -> bool:
        """Note a sign of life, and say whether to stop."""
        if sender in self._pulses:
            self._pulses[sender] = (pulse, time.monotonic())
        return self._halting

    def reply(self) -> Reply:
        """The answer to a push. It shuts the gate if the driver has something to hear."""
        reply = self.learner.reply()
        if self.learner.books.report_due:
            self._gate.clear()
        if reply.stop or not self._gate.is_set():
            self._eventful.set()
        return reply

    # Called by the driver.

    async def settle(self, home: Home) -> Process:
        return settle(home)

    async def load(self) -> None:
        load_torch()

    async def start(self, setup: Setup, state: State | None) -> None:
        import torch

        from ray_a3c.rl.learner import Learner

        # A GPU that Ray did not assign may be visible, but is not ours.
        on_gpu = setup.config.device != "cpu" and bool(ray.get_gpu_ids()) and torch.cuda.is_available()
        if setup.config.device == "cuda" and not on_gpu:
            raise ConfigError("device is cuda, but torch finds no GPU where the learner runs. Use --device cpu.")
        self.learner = Learner(setup, state, torch.device("cuda" if on_gpu else "cpu"))
        self._gate, self._eventful, self._halting = asyncio.Event(), asyncio.Event(), False
        self.begin()

    async def watch(self, sender: Sender) -> None:
        self._pulses[sender] = (Pulse(), time.monotonic() + FIRST_PULSE_SECONDS)

    async def enrol(self, workers: list[int]) -> list[Sender]:
        senders = [self.learner.books.ledger.new_sender(worker) for worker in workers]
        for sender in senders:
            self.members.add(sender)
            await self.watch(sender)
        return senders

    async def leave(self, sender: Sender, sent: int, replaced: bool) -> bool:
        """Close a worker's account, and say whether it ever delivered a gradient."""
        pulse, _ = self._pulses.pop(sender)
        delivered = sender in self._delivered
        self._delivered.discard(sender)
        if sender in self.members:
            self.members.remove(sender)
            self.learner.books.ledger.note_sent(sender, max(sent, pulse.sent))
            self.learner.books.worker_restarts += replaced
            self.left(sender)
        return delivered

    async def pulses(self) -> dict[Sender, tuple[Pulse, float]]:
        """Each worker's last pulse, and the seconds since."""
        return {sender: (pulse, time.monotonic() - heard) for sender, (pulse, heard) in self._pulses.items()}

    async def advance(self) -> News:
        self._halting = False
        if not self.learner.books.report_due:
            self._gate.set()
            self._eventful.clear()
            if self.learner.books.stop_reason is None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._eventful.wait(), POLL_SECONDS)
        return self.learner.news(len(self.members))

    async def news(self, last: bool) -> News:
        return self.learner.news(self.learner.books.config.workers or 0 if last else len(self.members), True, last)

    async def halt(self, reason: str) -> None:
        self.learner.books.stop_reason, self._halting = reason, True
        self._gate.set()
