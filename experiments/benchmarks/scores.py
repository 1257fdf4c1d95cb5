"""Steps and seconds to reach a score, for each mode and seed. The run folders stay under runs/scores/."""

import argparse
from typing import Any
from urllib.parse import quote

from measuring import PONG, machine, print_table

from ray_a3c import Config, train
from ray_a3c.runtime.cluster.session import ray_session

POPGYM = {"env": "popgym:popgym-RepeatPreviousEasy-v0", "stop_return": 0.9}
TASKS: dict[str, dict[str, Any]] = {
    "cartpole": {"env": "CartPole-v1", "stop_return": 475, "total_steps": 500_000},
    "pong": {"env": PONG, "stop_return": 18},
    "pong-10": {"env": PONG, "stop_return": 10},
    "pong-lstm": {"env": PONG, "stop_return": 18, "recurrent": "lstm"},
    "pong-sticky": {"env": "ALE/Pong-v5", "stop_return": 15, "total_steps": 1_500_000},
    "breakout": {"env": "BreakoutNoFrameskip-v4", "total_steps": 2_000_000},
    "qbert": {"env": "QbertNoFrameskip-v4", "total_steps": 250_000},
    "boxing": {"env": "BoxingNoFrameskip-v4", "total_steps": 250_000},
    "cheetah": {"env": "HalfCheetah-v5"},
    "hopper": {"env": "Hopper-v5"},
    "walker": {"env": "Walker2d-v5"},
    "lander": {"env": "LunarLander-v3", "stop_return": 200, "total_steps": 500_000},
    "pendulum": {"env": "Pendulum-v1", "stop_return": -200, "total_steps": 500_000},
    "acrobot": {"env": "Acrobot-v1", "stop_return": -90, "total_steps": 500_000},
    "taxi": {"env": "Taxi-v4", "stop_return": 5.01},
    "blackjack": {"env": "Blackjack-v1", "total_steps": 200_000},
    "doorkey": {
        "env": "minigrid:MiniGrid-DoorKey-5x5-v0",
        "wrappers": ["minigrid.wrappers:ImgObsWrapper"],
        "stop_return": 0.81,
    },
    "memory-lstm": {**POPGYM, "recurrent": "lstm"},
    "memory-none": POPGYM,
}


def row(task: str, mode: str, seeds: list[int], workers: int | None, changes: dict[str, str]) -> list[str]:
    summaries = []
    for seed in seeds:
        name = "-".join([task, mode, str(seed), *map("=".join, changes.items())])
        run_dir = f"runs/scores/{quote(name, safe='=')}"
        config = Config(**{"total_steps": 10**6, **TASKS[task]}, mode=mode, seed=seed, workers=workers)
        summary = train(config.replace(**changes).replace(run_dir=run_dir), resume=True).summary
        if task == "blackjack":  # 100 hands say little: their mean has a standard error of 0.1
            with open(f"{run_dir}/episodes.csv") as file:
                hands = [float(line.split(",")[3]) for line in file.readlines()[-20_000:]]
            summary["return_mean"] = sum(hands) / len(hands)
        summaries.append(summary)
    formats = {"return_mean": "{:.4g}", "env_steps": "{:,}", "seconds": "{:.0f}"}
    return [
        task,
        mode,
        *("; ".join(form.format(summary[key]) for summary in summaries) for key, form in formats.items()),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--modes", nargs="+", default=["a3c"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5], help="0 to 2, 100 and 101 tuned presets.")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"))
    arguments = parser.parse_args()
    print(machine(), "; seeds", *arguments.seeds)
    with ray_session(None):
        rows = (
            row(task, mode, arguments.seeds, arguments.workers, dict(arguments.set))
            for task in arguments.tasks
            for mode in arguments.modes
        )
        print_table(["Task", "Mode", "Return", "Steps", "Seconds"], rows)
