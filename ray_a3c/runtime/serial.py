"""The workers and the learner take turns in this process: for `workers: 0`, and to simulate many workers."""

import contextlib
import heapq
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ray_a3c.config import Config
from ray_a3c.envs.contract import EnvCallTimer, Envs
from ray_a3c.envs.isolation import global_generators
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.errors import TrainingError
from ray_a3c.learner.learner import Learner
from ray_a3c.learner.status import LearnerStatus
from ray_a3c.messages import Probe, Push, Reply, RunSpec, WorkerId
from ray_a3c.models.devices import pick_device
from ray_a3c.modes import MODES
from ray_a3c.modes.base import Replies, WorkerLoop
from ray_a3c.runtime.evaluation import Evaluator
from ray_a3c.runtime.runner import POLL_SECONDS, Action, Start
from ray_a3c.worker.worker import Worker, open_envs

TIME_NOISE = 0.2
"""In simulated time a turn takes 1, and varies by about this much."""


class SerialRunner:
    """Plays `config.workers` workers, and at least one, in an order that depends only on the seed."""

    def __init__(self, config: Config, interrupted: Callable[[], bool] = lambda: False) -> None:
        self.config = config
        self._interrupted = interrupted
        self._envs: dict[int, Envs] = {}
        self._loops: dict[WorkerId, WorkerLoop] = {}
        self._failure: TrainingError | None = None
        self._callers_state = contextlib.ExitStack()
        self._callers_state.enter_context(global_generators(config.seed))
        self._callers_state.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Probe:
        self._envs[0] = open_envs(config.replace(envs_per_worker=1), source, run_dir, WorkerId(0, 0), EnvCallTimer())
        return Probe.of(self._envs[0])

    def useful_workers(self, spec: RunSpec) -> int:
        return spec.config.workers or 0

    def start(self, spec: RunSpec, start: Start) -> None:
        config = spec.config
        self._spec = spec
        device, warning = pick_device(config.device != "cpu", insists=config.device == "cuda")
        self.learner = Learner(spec, start, device)
        if warning:
            self.learner.reporter.warn(warning)
        # Ranks that take turns cannot meet in a collective, but their rounds are A2C's. Hogwild needs Linux.
        stand_ins = {"allreduce": "a2c", "hogwild": "hogwild" if sys.platform == "linux" else "a3c"}
        self._mode = MODES[stand_ins.get(config.mode, config.mode)](self.learner)
        self._random = np.random.default_rng(config.seed)
        self._workers: dict[WorkerId, Worker] = {}
        self._turns: list[tuple[float, WorkerId, Reply]] = []
        """A heap of the workers that have their replies, by the simulated time of their next pushes."""
        self.now = 0.0
        """The simulated time."""

    def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        learner = self.learner
        if not (self._workers or learner.stop_reason):
            self._launch()
        if wait and not learner.stop_reason:
            learner.reporter.set_paused(False)
            deadline = time.monotonic() + POLL_SECONDS
            while not (learner.stop_reason or learner.report_due) and time.monotonic() < deadline:
                self._take_turn()
            if learner.report_due and self._mode.synchronize():
                learner.report(self._spec.config.workers or 0)
            learner.reporter.set_paused(True, len(self._workers))
        return learner.take_status()

    def checkpoint(self, final: bool = False) -> LearnerStatus:
        if self._failure is not None:
            raise self._failure
        self._mode.synchronize()
        if final:
            self.learner.finish()
        return self.learner.take_status(with_state=True)

    def tell(self, action: Action) -> None:
        action(self.learner)
        for worker in self._workers.values():
            worker.obey(self.learner.commands.current)

    def evaluator(self, spec: RunSpec) -> Evaluator:
        return Evaluator(spec, self._interrupted)

    def stop(self, reason: str, hurry: Callable[[], bool]) -> None:
        self.learner.stop_rule.reason = reason
        while self._turns and self._failure is None:
            self._take_turn()
        self._close_envs()

    def close(self) -> None:
        with self._callers_state:
            self._close_envs()

    def should_stop(self) -> bool:
        return self._interrupted() or self.learner.stop_rule.out_of_time(self.learner.config)

    def ask(self, method: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(method(self._mode, *arguments))
        return future

    def _launch(self) -> None:
        spec, config = self._spec, self._spec.config
        device, _ = pick_device(config.gpus_per_worker > 0, insists=config.gpus_per_worker > 0)
        for index in range(config.workers or 1):
            worker_id = self.learner.add_worker(WorkerId(index, -1))
            probe = self._envs.get(index)
            self._envs[index] = open_envs(config, spec.source, spec.run_dir, worker_id, EnvCallTimer(), probe)
            commands = self.learner.commands.current
            self._workers[worker_id] = Worker(spec, worker_id, self._envs[index], self, commands, device)
        for worker_id in self._workers:
            self._schedule(self._mode.on_join(worker_id))

    def _take_turn(self) -> None:
        self.now, worker_id, reply = heapq.heappop(self._turns)
        self._workers[worker_id].obey(self.learner.commands.current)
        push = self._resume(worker_id, replace(reply, stop=True) if self.learner.stop_reason else reply)
        if push is None:
            self.learner.remove_worker(worker_id, self._workers.pop(worker_id).sent)
            self._learn(lambda: self._mode.on_leave(worker_id))
            return
        with self.learner.reporter.metrics.learner_busy():
            self._learn(lambda: self._mode.on_push(push))

    def _learn(self, event: Callable[[], Replies]) -> None:
        """Let the mode handle an event. After an error the weights may hold half an update, so they are never saved."""
        try:
            self._schedule(event())
        except Exception as error:
            self._failure = TrainingError(f"the learner failed: {type(error).__name__}: {error}")
            raise self._failure from error

    def _resume(self, worker_id: WorkerId, reply: Reply) -> Push | None:
        """The worker's next push, or None if its loop has ended."""
        with contextlib.suppress(StopIteration):
            if worker_id in self._loops:
                return self._loops[worker_id].send(reply)
            self._loops[worker_id] = self._mode.run_worker(self._workers[worker_id], reply)
            return next(self._loops[worker_id])
        del self._loops[worker_id]
        return None

    def _schedule(self, replies: Replies) -> None:
        for worker_id in sorted(replies):
            duration = self._random.lognormal(0, TIME_NOISE)
            heapq.heappush(self._turns, (self.now + duration, worker_id, replies[worker_id]))

    def _close_envs(self) -> None:
        self._loops.clear()
        while self._envs:
            self._envs.popitem()[1].close()
