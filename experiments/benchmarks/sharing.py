"""The four modes side by side, the updates that Hogwild loses, and what pre-emption gains."""

import argparse
import tempfile
from statistics import fmean, median
from typing import Any

import gymnasium as gym
import torch
from measuring import machine, print_table, scratch_trainer, slow_cartpole, speed
from safetensors.numpy import load_file

from ray_a3c import Config, env_context, train
from ray_a3c.modes import MODES
from ray_a3c.runtime.cluster.session import ray_session


class Ones(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, counters: torch.Tensor) -> torch.Tensor:
        context.shape = counters.shape
        return counters.new_zeros(())

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> torch.Tensor:
        return torch.ones(context.shape)


class Counting(torch.nn.Module):
    """As large as the Atari network. The gradient of `counters` is 1, so SGD at a rate of 1 counts updates."""

    def __init__(self, space: gym.Space) -> None:
        super().__init__()
        self.counters = torch.nn.Parameter(torch.zeros(680_000))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations * 0 + Ones.apply(self.counters)


def sleepy_cartpole() -> gym.Env:
    """Worker 0's steps take 10 ms, and the others' 2 ms."""
    return slow_cartpole(0.010 if env_context().worker == 0 else 0.002)


def solving(mode: str, seeds: int) -> list[str]:
    steps, speeds, staleness = [], [], []
    for seed in range(3, 3 + seeds):
        reports: list[dict[str, Any]] = []
        with tempfile.TemporaryDirectory() as folder:
            config = Config(
                env="CartPole-v1", mode=mode, seed=seed, stop_return=475, total_steps=500_000, run_dir=folder
            )
            summary = train(config, [reports.append]).summary
        steps.append(f"{summary['env_steps'] / 1000:.0f}k" if summary["stop_reason"] == "stop_return" else "not solved")
        speeds.append(summary["env_steps"] / summary["seconds"])
        staleness += [report["staleness_mean"] for report in reports]
    return [f"`{mode}`", f"{median(speeds):,.0f}", f"{fmean(staleness):.2f}", ", ".join(steps)]


def lost_updates(lock: bool) -> list[str]:
    """Rollouts of one step, so that workers spend as much of their time as they can in updates."""
    settings = {"optimizer": "sgd", "lr": 1, "lr_schedule": "constant", "max_grad_norm": None, "value_coef": 0}
    sizes = {"envs_per_worker": 1, "rollout_length": 1, "epochs": 1, "total_steps": 3000}
    unpaid = [lambda env: gym.wrappers.TransformReward(env, lambda _: 0.0)]
    with tempfile.TemporaryDirectory() as folder:
        config = Config(env="CartPole-v1", wrappers=unpaid, model=Counting, mode="hogwild", **settings, **sizes)
        result = train(config.replace(hogwild_lock=lock, run_dir=folder))
        counted = -load_file(max(result.run_dir.glob("checkpoints/step-*")))["weights/encoder.module.counters"]
    applied = result.summary["ledger"]["applied"]
    lost = applied - counted.astype(int)
    return [str(lock).lower(), f"{applied:,}", f"{lost.sum():,}", f"{lost.mean() / applied:.5%}", str(lost.max())]


def with_a_straggler(fraction: float | None) -> float:
    sizes = {"workers": 4, "cpus_per_worker": 0.25, "envs_per_worker": 2, "rollout_length": 64, "report_steps": 1}
    with scratch_trainer(
        env=sleepy_cartpole, mode="allreduce", preempt_fraction=fraction, epochs=1, **sizes
    ) as trainer:
        return speed(trainer, 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print(machine())
    with ray_session(None):
        print_table(["Mode", "Steps/s", "Staleness", "Steps to 475, by seed"], (solving(mode, seeds) for mode in MODES))
        header = ["`hogwild_lock`", "Updates", "Writes lost", "Share of writes", "Most for one weight"]
        print_table(header, map(lost_updates, (False, True)))
        waiting, preempting = with_a_straggler(None), with_a_straggler(0.6)
    print(f"\nOne of four slowed fivefold: {waiting:,.0f} steps/s, and {preempting:,.0f} with pre-emption", end="")
    print(f" ({preempting / waiting:.2f} times).")
