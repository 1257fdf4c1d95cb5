"""Running one script of contestants/ in a process of its own, by this process's clock."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from contestants.protocol import MARK
from measuring import proportional_memory

from ray_a3c.runtime.reaper import reaper

PATIENCE_SECONDS = 600
"""A contestant that reports nothing for this long is killed."""


class Point(NamedTuple):
    seconds: float
    """Of training, without start-up."""
    steps: int
    episodes: int
    return_mean: float | None

    def reaches(self, score: float) -> bool:
        return self.episodes >= 100 and self.return_mean is not None and self.return_mean >= score


@dataclass
class Heat:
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


def start_alarm(process: subprocess.Popen[str]) -> threading.Timer:
    alarm = threading.Timer(PATIENCE_SECONDS, process.kill)
    alarm.daemon = True
    alarm.start()
    return alarm


def run_heat(python: str, contestant: str, env: str, seed: int, enough: Callable[[list[Point]], bool]) -> Heat:
    """`contestant` is a script's name, and perhaps a colon and a variant."""
    script, _, variant = contestant.partition(":")
    command = [python, str(Path(__file__).parent / "contestants" / f"{script}.py"), variant, env, str(seed)]
    heat, noise = Heat([], 0.0, 0.0), []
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
            heat.start_up = heat.start_up or time.perf_counter() - started
            heat.points.append(Point(*json.loads(line.removeprefix(MARK))))
            if enough(heat.points):
                heat.memory = proportional_memory(process.pid)
                break
        alarm.cancel()
    if not heat.memory and (process.wait() or not heat.points):
        raise SystemExit(f"{contestant} failed on {env}:\n{''.join(noise[-40:])}")
    process.wait()
    return heat
