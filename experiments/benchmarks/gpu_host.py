"""Everything to check on a host with a GPU and many cores, in under 8 minutes. Without a GPU it runs on the CPU.

Each part runs in a process of its own, with a time limit, and the JSON file is rewritten after each.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from learner_update import NETWORKS, milliseconds
from measuring import PONG, machine, scratch_trainer, speed

from ray_a3c.runtime.cluster.machine import usable_cpus
from ray_a3c.runtime.cluster.process_trees import reaper

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
TOTAL_SECONDS = 470


def cuda_tests(seconds: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", "tests/learner/test_devices.py"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return {"passed": result.returncode == 0, "output": result.stdout[-3000:]}


def learner_milliseconds(seconds: float) -> dict[str, Any]:
    return {
        name: {device: milliseconds(device, **settings) for device in DEVICES} for name, settings in NETWORKS.items()
    }


def pong_steps_per_second(seconds: float) -> dict[int, float]:
    counts = sorted({count for count in (2, 4, 8, usable_cpus()) if count <= usable_cpus()})
    speeds = {}
    for workers in counts:
        with scratch_trainer(env=PONG, workers=workers, device=DEVICES[-1], report_steps=2048) as trainer:
            trainer.step()
            speeds[workers] = speed(trainer, 6)
    return speeds


def pong_to_18(seconds: float) -> dict[str, Any]:
    settings = {"workers": usable_cpus(), "device": DEVICES[-1], "stop_return": 18, "max_seconds": max(seconds - 45, 5)}
    with scratch_trainer(env=PONG, **settings) as trainer:
        reports = []
        while not trainer.done:
            reports.append(trainer.step())
    columns = ("env_steps", "seconds", "return_mean", "staleness_mean", "learner_busy", "bottleneck")
    return {**trainer.summary, "reports": [{name: report[name] for name in columns} for report in reports]}


# Each part's time limit. The last gets what is left.
PARTS: dict[Callable[[float], Any], float] = {
    cuda_tests: 70,
    learner_milliseconds: 50,
    pong_steps_per_second: 120,
    pong_to_18: TOTAL_SECONDS,
}


def run_part(name: str, seconds: float) -> Any:
    command = [sys.executable, __file__, "--part", name, "--seconds", str(seconds)]
    with reaper() as marks:
        try:
            result = subprocess.run(command, env=os.environ | marks, capture_output=True, text=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            return {"error": f"it took more than {seconds:.0f} s"}
    return {"error": result.stderr[-3000:]} if result.returncode else json.loads(result.stdout.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_host.json"))
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="For all parts together.")
    parser.add_argument("--part", choices=[part.__name__ for part in PARTS], help="Run one part, and print its JSON.")
    arguments = parser.parse_args()
    if arguments.part:
        print(json.dumps(next(part for part in PARTS if part.__name__ == arguments.part)(arguments.seconds)))
        sys.exit()
    deadline = time.monotonic() + arguments.seconds
    results = {"cpu": machine(), "gpu": torch.cuda.get_device_name() if "cuda" in DEVICES else None}
    for part, limit in PARTS.items():
        results[part.__name__] = run_part(part.__name__, min(limit, deadline - time.monotonic()))
        arguments.output.write_text(json.dumps(results, indent=2))
        print(part.__name__, "failed" if results[part.__name__].get("error") else "done", flush=True)
