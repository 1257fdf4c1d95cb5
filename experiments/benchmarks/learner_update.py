"""The learner's time for one push (receive, update, reply) on each device. It needs no Ray."""

from pathlib import Path
from statistics import median

import torch
from measuring import PONG, machine, print_table

from ray_a3c import Config
from ray_a3c.runtime.serial import SerialRunner
from ray_a3c.training import resolve

NETWORKS = {
    "CartPole": {"env": "CartPole-v1"},
    "Pong": {"env": PONG},
    "Pong, `nature`": {"env": PONG, "model": "nature", "frame_size": 84},
}


def serial_runner(**settings: object) -> SerialRunner:
    """A runner in this process that has made its first updates."""
    config, source = resolve.check_code(Config(**{"workers": 0, "total_steps": 10**12, "report_steps": 1, **settings}))
    runner = SerialRunner(config)
    runner.start(resolve.run_spec(config, source, runner.probe(config, source, Path()), Path(), None), None)
    while runner.learner.state.version < 5:
        runner.poll(1, wait=True)
    return runner


def milliseconds(device: str, **settings: object) -> float:
    runner = serial_runner(envs_per_worker=1, rollout_length=8, epochs=1, device=device, **settings)
    reports = [report for _ in range(40) for report in runner.poll(1, wait=True).reports]
    # The reply copies the weights to the host, which waits for the device.
    return 1000 * median(report["learner_busy"] * 8 / report["steps_per_second"] for report in reports)


if __name__ == "__main__":
    torch.set_num_threads(1)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(machine(), "and", torch.cuda.get_device_name() if "cuda" in devices else "no GPU")
    print_table(
        ["Network", "Optimiser", *(f"ms on {device}" for device in devices)],
        (
            [name, optimizer, *(f"{milliseconds(device, optimizer=optimizer, **settings):.2f}" for device in devices)]
            for name, settings in NETWORKS.items()
            for optimizer in ("adam", "muon")
        ),
    )
