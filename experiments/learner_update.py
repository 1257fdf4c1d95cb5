"""The learner's time for one push (receive, update, reply) on each device. It needs no Ray."""

import time
from pathlib import Path
from statistics import median

import torch
from measuring import PONG, machine, print_table

from ray_a3c import Config, planning
from ray_a3c.envs.contract import CallWatch
from ray_a3c.models.blueprint import Blueprint
from ray_a3c.rl.learner import Learner
from ray_a3c.rl.messages import Sender, Setup
from ray_a3c.rl.worker import Worker, open_envs


def worker_and_setup(**settings: object) -> tuple[Worker, Setup]:
    config, source = planning.check_code(Config(**settings))
    envs = open_envs(config, source, Path(), Sender(0, 0), CallWatch())
    config = planning.resolved(config, envs.spaces, Path())
    setup = Setup(config, source, Blueprint.of(config, envs.spaces), Path())
    return Worker(setup, Sender(0, 0), open_envs(config, source, Path(), Sender(0, 0), CallWatch(), envs)), setup


def milliseconds(device: str, **settings: object) -> float:
    worker, setup = worker_and_setup(envs_per_worker=1, rollout_length=8, **settings)
    learner = Learner(setup, device=torch.device(device))
    reply, times = learner.reply(), []
    for _ in range(40):
        push, started = worker.work(reply), time.perf_counter()
        learner.apply_asynchronously(push)
        reply = learner.reply()  # the copy to the host waits for the device
        times.append(time.perf_counter() - started)
    return 1000 * median(times[10:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(machine(), "and", torch.cuda.get_device_name() if "cuda" in devices else "no GPU")
    networks = {
        "CartPole": {"env": "CartPole-v1", "preset": "classic"},
        "Pong": {"env": PONG},
        "Pong, `nature`": {"env": PONG, "model": "nature", "frame_size": 84},
    }
    print_table(
        ["Network", "Optimiser", *(f"ms on {device}" for device in devices)],
        (
            [name, optimizer, *(f"{milliseconds(device, optimizer=optimizer, **settings):.2f}" for device in devices)]
            for name, settings in networks.items()
            for optimizer in ("adam", "muon")
        ),
    )
