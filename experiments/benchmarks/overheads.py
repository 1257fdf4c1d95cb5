"""What a slow callback costs, what acting in numpy gains, and speed beside another checkout, such as a release.

A shared machine's speed drifts, so each pair is measured in turns, several times in one run.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from learner_update import serial_runner
from measuring import PONG, machine, print_table, ratio, scratch_trainer, speed

from ray_a3c.models.acting import NumpyMLP
from ray_a3c.runtime.serial import SerialRunner

THROUGHPUT = """
import sys, tempfile, time
from ray_a3c import Config, Trainer
with tempfile.TemporaryDirectory() as folder:
    with Trainer(Config(env=sys.argv[1], workers=2, total_steps=10**9, run_dir=folder)) as trainer:
        first, started = trainer.step()["env_steps"], time.perf_counter()
        while time.perf_counter() < started + 6:
            steps = trainer.step()["env_steps"] - first
        print(steps / (time.perf_counter() - started))
"""
ONE_REPORT_A_LINE = """
import sys, tempfile
from ray_a3c import Config, Trainer
with tempfile.TemporaryDirectory() as folder:
    with Trainer(Config(env="CartPole-v1", workers=0, total_steps=10**9, report_steps=4096, run_dir=folder)) as trainer:
        for _ in sys.stdin:
            print(trainer.step()["steps_per_second"], flush=True)
"""


def slow_callback(mode: str) -> list[str]:
    """CartPole with a report about every 0.3 s, at each of which the caller sleeps for 0.2 s, or does not."""
    with scratch_trainer(env="CartPole-v1", workers=2, mode=mode) as trainer:
        trainer.set(report_steps=round(0.3 * speed(trainer, 2)))
        return ratio(6, lambda: speed(trainer, 2, callback=lambda: time.sleep(0.2)), lambda: speed(trainer, 2))


def numpy_acting(env: str) -> list[str]:
    in_numpy = serial_runner(env=env, report_steps=8192)
    with mock.patch.object(NumpyMLP, "through", return_value=None):
        in_torch = serial_runner(env=env, report_steps=8192)

    def steps_per_second(runner: SerialRunner) -> float:
        while not (reports := runner.poll(1, wait=True).reports):
            pass
        return reports[0]["steps_per_second"]

    return ratio(10, lambda: steps_per_second(in_numpy), lambda: steps_per_second(in_torch))


def beside(checkout: Path, env: str, pairs: int) -> list[str]:
    def throughput(code: Path) -> float:
        variables = os.environ | {"PYTHONPATH": str(code.absolute())}
        return float(subprocess.check_output([sys.executable, "-c", THROUGHPUT, env], env=variables, cwd=code))

    return ratio(pairs, lambda: throughput(Path(__file__).parents[2]), lambda: throughput(checkout))


def beside_without_ray(checkout: Path, pairs: int) -> list[str]:
    """Two runs take turns of one report each, which resolves a difference of about 1%."""

    def start(code: Path) -> Callable[[], float]:
        variables = os.environ | {"PYTHONPATH": str(code.absolute())}
        command = [sys.executable, "-c", ONE_REPORT_A_LINE]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, cwd=code, text=True
        )

        def report() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        report()
        return report

    return ratio(pairs, start(Path(__file__).parents[2]), start(checkout))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="Compare only with this checkout.")
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--without-ray", action="store_true", help="Compare CartPole with workers: 0, in short turns.")
    arguments = parser.parse_args()
    print(machine())
    if arguments.beside and arguments.without_ray:
        row = beside_without_ray(arguments.beside, arguments.pairs)
        print_table(["Steps/s", "In the other checkout", "Ratio"], [row])
    elif arguments.beside:
        rows = ([env, *beside(arguments.beside, env, arguments.pairs)] for env in ("CartPole-v1", PONG))
        print_table(["Env", "Steps/s", "In the other checkout", "Ratio"], rows)
    else:
        header = ["", "Steps/s with it", "Without", "Ratio"]
        print_table(header, ([f"A slow callback, `{mode}`", *slow_callback(mode)] for mode in ("a3c", "a2c")))
        print_table(header, ([f"Acting in numpy, {env}", *numpy_acting(env)] for env in ("CartPole-v1", "Acrobot-v1")))
