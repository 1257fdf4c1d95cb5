"""Serves a mode to workers in other processes, on the learner's event loop."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Gradient, Push, Reply, Versions, WorkerId
from ray_a3c.modes.base import Mode, Replies
from ray_a3c.runtime.runner import POLL_SECONDS

RETRY_SECONDS = 0.002


class ModeServer:
    """Passes pushes to the mode, and its replies back. Reports queue up, so workers do not wait for the driver.

    Pushes are held in two cases only: the driver has fallen `max_reports` behind, or the mode is fetching its
    workers' weights for a report or a checkpoint.
    """

    def __init__(self, mode: Mode) -> None:
        self.learner = mode.learner
        self._mode = mode
        self._reporter = mode.learner.reporter
        self._waiting: dict[WorkerId, asyncio.Future[Reply]] = {}
        self._running: set[WorkerId] = set()
        self._held: set[WorkerId] = set()
        self._reports_left = 0
        self._checkpoint_wanted = False
        self._failure: Exception | None = None
        self._changed = asyncio.Event()
        self._driver_wanted = asyncio.Event()
        self._retry: asyncio.TimerHandle | None = None

    async def join(self, worker: WorkerId, known: Versions) -> Reply:
        reply = await self._exchange({worker}, lambda: self._mode.on_join(worker))
        self._running |= {worker} & self.learner.workers
        self._refresh()
        return self._sent(reply, known)

    async def push(self, push: Push, known: Versions) -> Reply:
        workers = push.workers
        if self._holds_pushes:
            self._held |= workers
            self._refresh()
            while self._holds_pushes:
                await self._changed.wait()
            self._held -= workers
        if isinstance(push, Gradient):
            self._reporter.metrics.learner_bytes += push.values.nbytes
        return self._sent(await self._exchange(workers, lambda: self._mode.on_push(push)), known)

    async def ask(self, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Call `method` with the mode, and again at each change, until it returns something other than None."""
        with self._changing():
            answer = method(self._mode, *arguments)
        while answer is None:
            await self._changed.wait()
            with self._changing(notify=False):
                answer = method(self._mode, *arguments)
        return answer

    def leave(self, worker: WorkerId, sent: int, replaced: bool) -> bool:
        """Remove a worker, and return whether it ever delivered a gradient."""
        with self._changing():
            self._running.discard(worker)
            self.learner.remove_worker(worker, sent, replaced)
            self._deliver(self._mode.on_leave(worker))
        return self.learner.ledger.has_received(worker)

    def stop(self, reason: str) -> None:
        with self._changing():
            self.learner.stop_rule.reason = reason

    async def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        self._driver_wanted.clear()
        with self._changing():
            self._reports_left = max_reports - self._reporter.unread_reports
        if wait:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._driver_wanted.wait(), POLL_SECONDS)
        with self._changing():
            return self.learner.take_status()

    async def checkpoint(self, final: bool) -> LearnerStatus:
        self._checkpoint_wanted = True
        while True:
            with self._changing():
                if self._mode.synchronize():
                    self._checkpoint_wanted = False
                    if final:
                        self.learner.finish()
                    return self.learner.take_status(with_state=True)
            await asyncio.sleep(RETRY_SECONDS)

    @property
    def _holds_pushes(self) -> bool:
        behind = self._reports_left <= 0 and not self.learner.stop_reason
        return (behind or self._checkpoint_wanted or self.learner.report_due) and self._failure is None

    async def _exchange(self, workers: set[WorkerId], event: Callable[[], Replies]) -> Reply:
        reply: asyncio.Future[Reply] = asyncio.Future()
        with self._changing(), self._reporter.metrics.learner_busy():
            self._waiting |= dict.fromkeys(workers, reply)
            self._deliver(event())
        return await reply

    def _deliver(self, replies: Replies) -> None:
        for worker, reply in replies.items():
            if (future := self._waiting.pop(worker, None)) and not future.done():  # a node's workers share one
                future.set_result(reply)

    def _sent(self, reply: Reply, known: Versions) -> Reply:
        reply = reply.newer_than(known)
        moments = [each for statistics in reply.statistics for each in statistics.observations.values()]
        self._reporter.metrics.learner_bytes += sum(each.mean.nbytes + each.variance.nbytes for each in moments)
        self._reporter.metrics.learner_bytes += 0 if reply.weights is None else reply.weights.nbytes
        return reply

    @contextlib.contextmanager
    def _changing(self, notify: bool = True) -> Iterator[None]:
        """Guard a change to the learner. After an error it cannot be trusted, so every later caller gets that error."""
        if self._failure is not None:
            raise self._failure
        try:
            yield
            if notify:
                self._refresh()
        except Exception as error:
            self._failure = error
            for future in self._waiting.values():
                if not future.done():
                    future.set_exception(error)
            self._refresh()
            raise

    def _refresh(self) -> None:
        """Queue a report that is due, run or stop the clock, and wake whoever waits for a change."""
        if self._failure is None and self.learner.report_due:
            if self._mode.synchronize():
                self.learner.report(len(self.learner.workers))
                self._reports_left -= 1
            else:
                if self._retry is not None:
                    self._retry.cancel()
                self._retry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._refresh)
        all_held = bool(self._held) and self._holds_pushes and self._running <= self._held | self._waiting.keys()
        self._reporter.set_paused(all_held or not self._running, len(self._running))
        behind = all_held and self._reports_left <= 0
        if behind or self._reporter.unread_reports or self.learner.stop_reason or self._failure:
            self._driver_wanted.set()
        self._changed.set()
        self._changed.clear()
