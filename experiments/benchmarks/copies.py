"""What the env contract's copies and isolation cost CartPole. One run alternates reports with and without them."""

import argparse
import contextlib
import statistics
import time
from unittest import mock

from measuring import machine, print_table, scratch_trainer

from ray_a3c import Trainer
from ray_a3c.envs.adapters import native
from ray_a3c.envs.checks import ObservationReader


def without_copies() -> contextlib.ExitStack:
    """CartPole is well-behaved, so it trains the same when it shares every array and all process state."""
    patches = contextlib.ExitStack()
    for owner, name, stand_in in [
        (native.NativeEnvs, "step", native.NativeEnvs._step),
        (native, "read_flags", lambda flags, count, name: flags),
        (native, "read_rewards", lambda rewards, count: rewards),
        (ObservationReader, "read_batch", lambda self, observations, count: [observations]),
    ]:
        patches.enter_context(mock.patch.object(owner, name, stand_in))
    return patches


def seconds_per_step(trainer: Trainer, copies: bool) -> float:
    with contextlib.nullcontext() if copies else without_copies():
        first = trainer.step()["env_steps"]
        started = time.perf_counter()
        steps = trainer.step()["env_steps"] - first
        return (time.perf_counter() - started) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100)
    pairs = parser.parse_args().pairs
    times: dict[bool, list[float]] = {True: [], False: []}
    with scratch_trainer(env="CartPole-v1", workers=0, report_steps=8192) as trainer:
        for pair in range(pairs):
            for copies in (True, False) if pair % 2 else (False, True):
                times[copies].append(seconds_per_step(trainer, copies))
    costs = [ours / bare - 1 for ours, bare in zip(times[True], times[False], strict=True)]
    speeds = [f"{1 / statistics.median(times[copies]):,.0f}" for copies in (True, False)]
    low, median, high = statistics.quantiles(costs, n=4)
    print(f"CartPole-v1, workers 0, {pairs} pairs of reports, on {machine()}")
    print_table(
        ["Steps a second", "Without copies", "Median cost", "Quartiles"],
        [[*speeds, f"{median:.1%}", f"{low:.1%} to {high:.1%}"]],
    )


if __name__ == "__main__":
    main()
