"""What the benchmarks share."""

import contextlib
import math
import platform
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import gymnasium as gym
import psutil

from ray_a3c import Config, Trainer
from ray_a3c.runtime.cluster.machine import usable_cpus

PONG = "PongNoFrameskip-v4"


def machine() -> str:
    model = platform.processor()
    with contextlib.suppress(OSError, TypeError):
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return f"{usable_cpus()} cores of {model}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@contextlib.contextmanager
def scratch_trainer(**settings: Any) -> Iterator[Trainer]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Trainer(Config(**{"total_steps": 10**9, **settings}, run_dir=folder)) as run,
    ):
        yield run


def slow_cartpole(seconds: float) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: time.sleep(seconds) or reward)


def speed(trainer: Trainer, seconds: float, callback: Callable[[], object] = object) -> float:
    """Steps a second by this process's own clock, from a report that it had to wait for."""
    waited = 0.0
    while waited < 0.02:
        asked = time.perf_counter()
        first = trainer.step()["env_steps"]
        waited = time.perf_counter() - asked
    started = time.perf_counter()
    while True:
        callback()
        steps = trainer.step()["env_steps"] - first
        if (elapsed := time.perf_counter() - started) >= seconds:
            return steps / elapsed


def proportional_memory(pid: int | None = None) -> float:
    """The PSS, in GB, of a process and all that it started, Ray included. By default, of this one."""
    total, root = 0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e9


def ratio(pairs: int, first: Callable[[], float], second: Callable[[], float]) -> list[str]:
    """The two mean speeds, and their ratio with its standard error."""
    speeds = [(first(), second()) if pair % 2 else (second(), first())[::-1] for pair in range(pairs)]
    ratios = [one / other for one, other in speeds]
    means = [f"{fmean(column):,.0f}" for column in zip(*speeds, strict=True)]
    return [*means, f"{fmean(ratios):.3f} ± {stdev(ratios) / math.sqrt(pairs):.3f}"]
