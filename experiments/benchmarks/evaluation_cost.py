"""What evaluating every 10 reports costs training, on an env that sleeps, so that free cores do not decide it.

A run with evaluation and one without take short turns on one Ray, timed on the wall clock.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
from measuring import print_table, ratio

from ray_a3c import Config, Trainer
from ray_a3c.runtime.cluster.session import ray_session

REPORT_STEPS = 100
TIMED_REPORTS = 20
PAIRS = 8


class Sleepy(gym.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.002)
        return self.env.step(action)


def start(folder: Path, evaluating: bool) -> Trainer:
    config = Config(
        env="CartPole-v1", env_kwargs={"max_episode_steps": 30}, wrappers=[Sleepy], run_dir=folder, workers=2,
        cpus_per_worker=0.25, envs_per_worker=2, rollout_length=25, total_steps=10**9, report_steps=REPORT_STEPS,
        eval_steps=10 * REPORT_STEPS if evaluating else None,
    )  # fmt: skip
    trainer = Trainer(config)
    while trainer.step().get("eval/env_steps") is None and evaluating:
        pass
    return trainer


def steps_per_second(trainer: Trainer) -> float:
    """The reports that were queued while the run waited for its turn are not timed."""
    first = [trainer.step() for _ in range(10)][-1]
    began = time.perf_counter()
    last = [trainer.step() for _ in range(TIMED_REPORTS)][-1]
    return (last["env_steps"] - first["env_steps"]) / (time.perf_counter() - began)


if __name__ == "__main__":
    with (
        ray_session(None),
        tempfile.TemporaryDirectory() as folder,
        start(Path(folder, "evaluated"), True) as evaluated,
        start(Path(folder, "plain"), False) as plain,
    ):
        row = ratio(PAIRS, lambda: steps_per_second(evaluated), lambda: steps_per_second(plain))
    print_table(["Steps/s with evaluation", "Without", "Ratio"], [row])
