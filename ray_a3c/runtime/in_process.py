"""`workers: 0`: one worker and the learner take turns in this process, where a debugger can follow them."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from ray_a3c.config import Config
from ray_a3c.envs.contract import CallWatch, Envs
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.rl.devices import pick_device
from ray_a3c.rl.learner import Learner
from ray_a3c.rl.messages import News, Sender, Setup, State
from ray_a3c.rl.worker import Worker, open_envs
from ray_a3c.runtime.crew import POLL_SECONDS


class InProcess:
    def __init__(self, interrupted: Callable[[], bool]) -> None:
        self._interrupted = interrupted
        self._envs: Envs | None = None
        self._worker: Worker | None = None
        self._callers_threads = torch.get_num_threads()
        torch.set_num_threads(1)

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Spaces:
        self._envs = open_envs(config.replace(envs_per_worker=1), source, run_dir, Sender(0, 0), CallWatch())
        return self._envs.spaces

    def start(self, setup: Setup, state: State | None) -> None:
        self._setup = setup
        device = setup.config.device
        self._learner = Learner(setup, state, pick_device(device != "cpu", insists=device == "cuda"))

    def advance(self) -> News:
        learner, deadline = self._learner, time.monotonic() + POLL_SECONDS
        while not (reply := learner.reply()).stop and not learner.books.report_due and time.monotonic() < deadline:
            worker = self._worker or self._new_worker()
            push = worker.work(reply)
            with learner.books.interval.learning():
                learner.apply_asynchronously(push)
        return learner.news(workers=0)

    def news(self, last: bool = False) -> News:
        return self._learner.news(workers=0, with_state=True, last=last)

    def halt(self, reason: str, hurry: Callable[[], bool]) -> None:
        self._learner.books.stop_reason = reason
        self._close_envs()

    def close(self) -> None:
        torch.set_num_threads(self._callers_threads)
        self._close_envs()

    def _new_worker(self) -> Worker:
        setup, books = self._setup, self._learner.books
        sender = books.ledger.new_sender(0)
        self._envs = open_envs(setup.config, setup.source, setup.run_dir, sender, CallWatch(), self._envs)
        on_gpu = setup.config.gpus_per_worker > 0
        self._worker = Worker(setup, sender, self._envs, pick_device(on_gpu, insists=on_gpu))
        self._worker.cut_short = lambda steps: self._interrupted() or books.out_of_time
        books.start_clock()
        return self._worker

    def _close_envs(self) -> None:
        envs, self._envs, self._worker = self._envs, None, None
        if envs is not None:
            envs.close()
