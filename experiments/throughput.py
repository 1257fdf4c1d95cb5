"""Steps a second beside the bare emulator and Stable-Baselines3, on the same cores, in one run."""

import argparse
import multiprocessing
import time
from statistics import median

import numpy as np
from measuring import PONG, machine, print_table, proportional_memory, scratch_trainer, speed

from ray_a3c import Config
from ray_a3c.envs.atari import make_emulators
from ray_a3c.planning import check_code
from ray_a3c.runtime.machine import usable_cpus


def bare_emulator(seconds: float) -> float:
    """One core, with the preset's preprocessing and random actions."""
    config, source = check_code(Config(env=PONG))
    emulators, random = make_emulators(source.kwargs, config.envs_per_worker), np.random.default_rng()
    emulators.reset()
    steps, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        steps += len(emulators.step(random.integers(6, size=emulators.num_envs))[1])
    return steps / (time.perf_counter() - started)


def stable_baselines(seconds: float, threads: int) -> float:
    """A2C on CartPole as the RL Baselines3 Zoo has it: the defaults, with 8 envs."""
    import torch
    from stable_baselines3 import A2C
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 8), device="cpu").learn(1000)
    started = time.perf_counter()
    model.learn(10**9, callback=lambda *_: time.perf_counter() - started < seconds)
    return model.num_timesteps / (time.perf_counter() - started)


def one_round(seconds: float) -> dict[str, float]:
    cores, figures = usable_cpus(), {}
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        figures["emulator"] = sum(pool.map(bare_emulator, [seconds] * cores, chunksize=1))
        figures["peer"] = max(pool.apply(stable_baselines, (seconds / 2, threads)) for threads in {1, cores})
    for name, settings in {"pong once": {"epochs": 1}, "pong": {}}.items():
        with scratch_trainer(env=PONG, report_steps=4096, **settings) as trainer:
            figures[name] = speed(trainer, seconds)
            figures["memory"] = max(figures.get("memory", 0), proportional_memory())
    with scratch_trainer(env="CartPole-v1") as trainer:
        figures["cartpole"] = speed(trainer, seconds)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rounds = [one_round(arguments.seconds) for _ in range(arguments.rounds)]
    rows = []
    for label, name, peer in [
        ("Pong, bare emulator", "emulator", None),
        ("Pong, `epochs: 1`", "pong once", "emulator"),
        ("Pong, preset", "pong", "emulator"),
        ("CartPole, Stable-Baselines3 A2C", "peer", None),
        ("CartPole, preset", "cartpole", "peer"),
    ]:
        ratios = ", ".join(f"{figures[name] / figures[peer]:.2f}" for figures in rounds) if peer else ""
        rows.append([label, f"{median(figures[name] for figures in rounds):,.0f}", ratios])
    print(f"{machine()}. Pong's memory (PSS): {max(figures['memory'] for figures in rounds):.2f} GB.")
    print_table(["Work", "Steps/s, median", "Ratio to the peer, by round"], rows)
