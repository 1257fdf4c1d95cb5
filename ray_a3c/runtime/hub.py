"""The learner's actor. A mode subclasses it to say what a push does; the rest is the same in all."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import ray

from ray_a3c.rl.messages import Gradient, News, Push, Reply, Sender, Setup, State
from ray_a3c.runtime.channel import Address, accept, channel_to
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
    holds_weights = True
    """False if workers make the updates, and the hub only keeps the books."""
    in_rounds = False

    def __init__(self) -> None:
        self.members: set[Sender] = set()
        self._pulses: dict[Sender, tuple[Pulse, float]] = {}
        self._delivered: set[Sender] = set()
        self._halting = False

    @staticmethod
    def work(worker: "Worker", hub: Any) -> None:
        """The worker's side, which runs in the worker's process."""
        reply = ray.get(hub.join.remote(worker.sender))
        with channel_to(hub) as send:
            while not reply.stop:
                reply = send(worker.work(reply), reply.version)

    @abstractmethod
    async def exchange(self, push: Push) -> Reply:
        """The learner's side."""

    def begin(self) -> None:
        """Set up the mode's own state, once the learner is built."""

    async def welcome(self, sender: Sender) -> Reply:
        """A worker is about to begin."""
        return self.reply()

    def left(self, sender: Sender) -> None:
        """A worker has finished or died."""

    async def catch_up(self) -> None:
        """Where workers hold the weights, bring the learner's copy up to date with its books."""

    # Called by workers and relays.

    async def join(self, sender: Sender, with_weights: bool = True) -> Reply:
        self.learner.books.start_clock()
        return self._sent(await self.welcome(sender), with_weights)

    async def accept(self, address: Address) -> bool:
        return accept(address, self.push)

    async def push(self, push: Push, version: int) -> Reply:
        """`version` is that of the weights which the caller has."""
        while not self._gate.is_set():
            await self._gate.wait()
        if isinstance(push, Gradient):
            self._delivered |= push.senders & self.members
            self.learner.books.interval.learner_bytes += push.values.nbytes
        reply = await self.exchange(push)
        return self._sent(reply, with_weights=reply.version != version)

    async def latest(self) -> Reply:
        return self._sent(self.reply(), with_weights=True)

    def _sent(self, reply: Reply, with_weights: bool) -> Reply:
        reply = reply if with_weights else replace(reply, weights=None)
        arrays = [reply.weights, *(part for m in reply.statistics.values() for part in (m.mean, m.variance))]
        self.learner.books.interval.learner_bytes += sum(array.nbytes for array in arrays if array is not None)
        return reply

    async def pulse(self, sender: Sender, pulse: Pulse) -> bool:
        """Note a sign of life, and say whether to stop."""
        if sender in self._pulses:
            self._pulses[sender] = (pulse, time.monotonic())
        return self._halting

    def reply(self) -> Reply:
        """The answer to a push. It shuts the gate if the driver has something to hear."""
        reply = self.learner.reply(self.holds_weights)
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
        from ray_a3c.rl.devices import pick_device
        from ray_a3c.rl.learner import Learner

        device = pick_device(setup.config.device != "cpu", setup.config.device == "cuda", bool(ray.get_gpu_ids()))
        self.learner = Learner(setup, state, device)
        self._gate, self._eventful, self._halting = asyncio.Event(), asyncio.Event(), False
        self.begin()

    async def watch(self, sender: Sender) -> None:
        self._pulses[sender] = (Pulse(), time.monotonic() + FIRST_PULSE_SECONDS)

    async def enrol(self, last_names: list[Sender]) -> list[Sender]:
        """New names, and so new seeds, even for workers that a restored ledger has forgotten."""
        senders = [self.learner.books.ledger.new_sender(*last) for last in last_names]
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
        if self.learner.books.report_due:
            await self.catch_up()
        return self.learner.news(len(self.members))

    async def news(self, last: bool) -> News:
        """The gate stays shut until the next `advance` or `halt`."""
        self._gate.clear()
        await self.catch_up()
        return self.learner.news(self.learner.books.config.workers or 0 if last else len(self.members), True, last)

    async def halt(self, reason: str) -> None:
        self.learner.books.stop_reason, self._halting = reason, True
        self._gate.set()
