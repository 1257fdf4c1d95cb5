"""`train --seeds`: one process for each seed, with as many side by side as the CPUs allow."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from ray_a3c.analysis.groups import seed_folder, seed_runs
from ray_a3c.cli.display import describe_end, progress_lines, say
from ray_a3c.config import Config
from ray_a3c.errors import ConfigError, TrainingError, logger
from ray_a3c.runs.folder import holds_run, require_empty
from ray_a3c.runtime.cluster.capacity import Capacity, learner_resources, worker_bundle
from ray_a3c.runtime.signals import Interrupts
from ray_a3c.training import resolve


def plan_seeds(config: Config, seeds: list[int], folder: Path, resume: bool) -> tuple[list[Config], int]:
    """Each seed's checked settings, and how many runs fit at once. Without `workers`, the runs share the CPUs."""
    if holds_run(folder):
        raise ConfigError(f"{folder} holds a single run. With --seeds, choose another run_dir.")
    if not seed_runs(folder) and not resume:
        require_empty(folder, "run_dir")
    capacity = _capacity(config)
    room = min(capacity.fit(name, each) for name, each in worker_bundle(config).items() if each)
    share = max(config.min_workers or 1, min(room, int(capacity.total("CPU"))) // len(seeds))
    configs = []
    counts = [len(seeds)]
    for seed in seeds:
        own = config.replace(seed=seed, run_dir=seed_folder(folder, seed))
        if own.workers is None and not holds_run(seed_folder(folder, seed)):
            own = own.replace(workers=share)
        checked = resolve.before_start(own, resume).config
        counts.append(room // (checked.workers or 1))
        if capacity.is_cluster and (gpus := learner_resources(checked, capacity)["num_gpus"]):
            counts.append(int(capacity.total("GPU") / (gpus + (checked.workers or 0) * checked.gpus_per_worker)))
        configs.append(own)
    return configs, max(1, min(counts))


def train_seeds(configs: list[Config], at_once: int, resume: bool) -> None:
    """Train every seed. One that fails does not stop the others, unless its input is wrong, as theirs would be too."""
    waiting = list(configs)
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    failures: dict[int, int | None] = {}

    def terminate(number: int = signal.SIGTERM) -> None:
        """Pass a signal on. Each run saves at its first and gives up at its second, as it would alone."""
        for _, process in running.values():
            process.terminate()

    interrupts = Interrupts(on_first=terminate)
    with interrupts.deferred():
        try:
            while True:
                while waiting and len(running) < at_once and not interrupts.received and 2 not in failures.values():
                    running |= _start(waiting.pop(0), resume)
                if not running:
                    break
                wait(list(running), timeout=0.2)
                for pipe, (seed, process) in list(running.items()):
                    has_ended = not process.is_alive()
                    if not _print_line(pipe, seed) and has_ended:
                        del running[pipe]
                        failures |= {seed: process.exitcode} if process.exitcode else {}
        finally:
            terminate()
            for _, process in running.values():
                process.join()
    if failures:
        kind = ConfigError if set(failures.values()) == {2} else TrainingError
        raise kind(f"{len(failures)} of {len(configs)} seeds failed: {', '.join(map(str, sorted(failures)))}.")


def _capacity(config: Config) -> Capacity:
    if not config.address or config.workers == 0:
        return resolve.this_machine(config)
    from ray_a3c.runtime.cluster.placement import Cluster
    from ray_a3c.runtime.cluster.session import ray_session

    with ray_session(config.address):
        return Cluster(config.mode).capacity


def _start(config: Config, resume: bool) -> dict[Connection, tuple[int, BaseProcess]]:
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_train, args=(config, resume, writer))
    process.start()
    writer.close()
    return {reader: (config.seed, process)}


def _print_line(pipe: Connection, seed: int) -> bool:
    """Print a seed's next message, and return whether there was one."""
    try:
        if not pipe.poll():
            return False
        is_problem, text = pipe.recv()
    except EOFError:
        return False
    for line in text.splitlines():
        say(f"seed {seed}: {line}", sys.stderr if is_problem else sys.stdout)
    return True


class _PipeHandler(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self.say(f"warning: {record.getMessage()}", is_problem=True)

    def say(self, text: str, is_problem: bool = False) -> None:
        """Send a line to the command. If that was killed, this raises, and the run saves and stops."""
        assert self.lock is not None
        with self.lock:
            self._pipe.send((is_problem, text))


def _train(config: Config, resume: bool, pipe: Connection) -> None:
    os.setsid()  # or a terminal's Ctrl-C would come twice: directly, and passed on
    from ray_a3c.training.trainer import Trainer

    output = _PipeHandler(pipe)
    logger.handlers = [output]
    logger.propagate = False
    with contextlib.suppress(BrokenPipeError):
        try:
            with Trainer(config, resume=resume) as trainer:
                show = progress_lines(trainer.config, trainer.summary["seconds"], output.say)
                while not trainer.done:
                    show(trainer.step())
        except (ConfigError, TrainingError) as error:
            output.say(f"error: {error}", is_problem=True)
            sys.exit(2 if isinstance(error, ConfigError) else 1)
        output.say(describe_end(trainer.summary).splitlines()[0])
