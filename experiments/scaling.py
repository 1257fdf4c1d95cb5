"""Many workers: real actors on an env that sleeps, hundreds simulated, and what one learner can serve."""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import ray
import torch
from learner_update import worker_and_setup
from measuring import PONG, machine, print_table, proportional_memory, scratch_trainer, slow_cartpole

from ray_a3c.envs.contract import CallWatch
from ray_a3c.modes.a3c import A3C
from ray_a3c.rl.learner import Learner
from ray_a3c.rl.messages import Gradient, Sender
from ray_a3c.rl.worker import Worker, open_envs
from ray_a3c.runtime.machine import usable_cpus
from ray_a3c.runtime.processes import Home
from ray_a3c.runtime.session import ray_session

SLEEP_SECONDS = 0.05
MANY = 1000


def sleeping_speed(workers: int) -> tuple[float, float]:
    """Steps a second and memory. A report comes every 5 rollouts of each worker, and the first is left out."""
    sizes = {"workers": workers, "envs_per_worker": 1, "rollout_length": 32, "report_steps": 5 * 32 * workers}
    env = partial(slow_cartpole, SLEEP_SECONDS)
    with scratch_trainer(env=env, cpus_per_worker=min(1, usable_cpus() / workers), **sizes) as trainer:
        first, _, last = (trainer.step() for _ in range(3))
        return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"]), proportional_memory()


def sleeping() -> None:
    found = {workers: sleeping_speed(workers) for workers in (1, 8, 32)}
    print_table(
        ["Workers", "Steps/s", "Share of linear", "PSS, GB"],
        (
            [n, f"{speed:.1f}", f"{speed / n / found[1][0]:.1%}", f"{memory:.1f}"]
            for n, (speed, memory) in found.items()
        ),
    )


def simulated_run(seed: int) -> list[str]:
    """The real worker and learner. A random worker finishes next, with the weights that it got at its last push."""
    _, setup = worker_and_setup(env="CartPole-v1", workers=256, envs_per_worker=8, stop_return=475, total_steps=10**7)
    setup = replace(setup, config=setup.config.replace(seed=seed), blueprint=replace(setup.blueprint, seed=seed))
    learner, senders = Learner(setup), [Sender(index, 0) for index in range(256)]
    workers = [Worker(setup, s, open_envs(setup.config, setup.source, Path(), s, CallWatch())) for s in senders]
    replies, random = [learner.reply()] * len(workers), np.random.default_rng(seed)
    while not learner.books.check_stop():
        index = random.integers(len(workers))
        learner.apply_asynchronously(workers[index].work(replies[index]))
        replies[index] = learner.reply()
    report = learner.books.take_report(learner.lr, len(workers))
    return [
        str(seed),
        *(f"{round(report[key], 1):,}" for key in ("return_mean", "env_steps", "updates", "staleness_mean")),
    ]


def simulated() -> None:
    print_table(["Seed", "Return", "Steps", "Updates", "Staleness"], map(simulated_run, (3, 4, 5)))


def projection_rows(name: str, env: str) -> list[list[str]]:
    worker, setup = worker_and_setup(env=env, workers=MANY, total_steps=10**12, report_steps=10**12)
    learner = Learner(setup)
    for passes in (2 * setup.config.epochs + 1, 5 * setup.config.epochs):  # the first lot warms up
        started, gradients = time.perf_counter(), []
        for _ in range(passes):
            gradients.append(worker.work(learner.reply()))
            learner.receive(gradients[-1])
    demand = MANY * len(gradients) / (time.perf_counter() - started)

    rows = []
    hub = ray.remote(A3C).options(enable_task_events=False).remote()
    process = psutil.Process(ray.get(hub.settle.remote(Home.here())).pid)
    ray.get(hub.load.remote())
    for on_a_node in (1, 16, 64):
        ray.get(hub.start.remote(setup, None))
        ray.get(hub.advance.remote())
        before = sum(process.cpu_times()[:2])
        for count in range(500):
            model = gradients[count % len(gradients)]
            (receipt,) = model.receipts
            experiences = [replace(receipt.experience, sender=Sender(index, 0)) for index in range(on_a_node)]
            receipts = tuple(replace(receipt, sequence=count + 1, experience=each) for each in experiences)
            ray.get(hub.push.remote(Gradient(model.values, model.touched, receipts), -1))
        seconds = (sum(process.cpu_times()[:2]) - before) / 500
        pushes = demand / on_a_node
        figures = [1000 * seconds, on_a_node / seconds, demand, MANY * on_a_node / seconds / demand]
        gigabits = pushes * gradients[0].values.nbytes * 8 / 1e9
        rows.append([name, str(on_a_node), f"{figures[0]:.1f}", *(f"{x:,.0f}" for x in figures[1:]), f"{gigabits:.1f}"])
    ray.kill(hub)
    return rows


def projection() -> None:
    """The CPU time of a real hub for pushes through Ray, each the sum of a node, updates included."""
    header = ["Preset", "Workers a node", "ms a push", "Gradients/s served", "Made by 1,000", "Workers served"]
    with ray_session(None):
        rows = [*projection_rows("CartPole", "CartPole-v1"), *projection_rows("Pong", PONG)]
    print_table([*header, "Gbit/s each way for 1,000"], rows)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (sleeping, simulated, projection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    torch.set_num_threads(1)
    print(machine())
    studies[parser.parse_args().study]()
