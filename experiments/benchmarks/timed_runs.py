"""Running one script of trainers/ in a process of its own, by this process's clock."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from measuring import proportional_memory
from trainers.protocol import MARK

from ray_a3c.runtime.cluster.process_trees import reaper

PATIENCE_SECONDS = 600
"""A trainer that reports nothing for this long is killed."""


class Point(NamedTuple):
    seconds: float
    """Of training, without start-up."""
    steps: int
    episodes: int
    return_mean: float | None

    def reaches(self, score: float) -> bool:
        return self.episodes >= 100 and self.return_mean is not None and self.return_mean >= score


@dataclass
class TimedRun:
    points: list[Point]
    start_up: float
    """Seconds from the command to the first word of an update."""
    memory: float

    @property
    def speed(self) -> float:
        first, last = self.points[0], self.points[-1]
        return (last.steps - first.steps) / (last.seconds - first.seconds)

    def reaching(self, score: float) -> Point | None:
        return next((point for point in self.points if point.reaches(score)), None)


def install_peers(folder: Path, *groups: list[str]) -> None:
    """Make an environment for peers whose requirements clash with ours, once. The groups are installed in turn."""
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in groups:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
        (folder / "installed").touch()


def as_long_as(other: TimedRun) -> Callable[[list[Point]], bool]:
    return lambda points: len(points) > 1 and points[-1].seconds >= other.points[-1].seconds


def start_alarm(process: subprocess.Popen[str]) -> threading.Timer:
    alarm = threading.Timer(PATIENCE_SECONDS, process.kill)
    alarm.daemon = True
    alarm.start()
    return alarm


def timed_run(python: str, trainer: str, env: str, seed: int, enough: Callable[[list[Point]], bool]) -> TimedRun:
    """`trainer` is a script's name, and perhaps a colon and a variant."""
    script, _, variant = trainer.partition(":")
    command = [python, str(Path(__file__).parent / "trainers" / f"{script}.py"), variant, env, str(seed)]
    timed, noise = TimedRun([], 0.0, 0.0), []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, reaper() as tags:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | tags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        alarm = start_alarm(process)
        for line in process.stdout:
            if not line.startswith(MARK):
                noise.append(line)
                continue
            alarm.cancel()
            alarm = start_alarm(process)
            timed.start_up = timed.start_up or time.perf_counter() - started
            timed.points.append(Point(*json.loads(line.removeprefix(MARK))))
            if enough(timed.points):
                timed.memory = proportional_memory(process.pid)
                break
        alarm.cancel()
    if not timed.memory and (process.wait() or not timed.points):
        raise SystemExit(f"{trainer} failed on {env}:\n{''.join(noise[-40:])}")
    process.wait()
    return timed
