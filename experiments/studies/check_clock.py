"""Steps a second on the simulated clock, beside real actors, for the numbers of workers that have a core each here."""

import argparse
import multiprocessing
import tempfile

from simulation import simulate

from ray_a3c import Config, train
from ray_a3c.runtime.cluster.machine import usable_cpus

STEPS = {"CartPole-v1": 300_000, "Pendulum-v1": 150_000, "PongNoFrameskip-v4": 25_000}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", type=int, default=[n for n in (1, 4, 14, 60) if n < usable_cpus()])
    parser.add_argument("--envs", nargs="+", choices=STEPS, default=list(STEPS))
    arguments = parser.parse_args()
    print("| Env | Workers | Real | Simulated | Ratio |\n" + "|---" * 5 + "|")
    for env in arguments.envs:
        for workers in arguments.workers:
            settings = {"env": env, "workers": workers, "total_steps": STEPS[env], "device": "cpu"}
            with tempfile.TemporaryDirectory() as folder:
                summary = train(Config(**settings, run_dir=folder)).summary
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                clocked = pool.apply(simulate, (settings, {}, True))
            real, simulated = summary["env_steps"] / summary["seconds"], clocked["steps"] / clocked["seconds"]
            print(f"| {env} | {workers} | {real:,.0f} | {simulated:,.0f} | {simulated / real:.2f} |", flush=True)
