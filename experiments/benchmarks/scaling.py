"""Many real actors, on envs that sleep so that two cores can hold them, and what 1,000 workers would cost."""

import argparse
import os
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray
import torch
from learner_update import serial_runner
from measuring import PONG, machine, print_table, proportional_memory, scratch_trainer, slow_cartpole

from ray_a3c import Config
from ray_a3c.learner.metrics import MEANS
from ray_a3c.messages import Gradient, GradientInfo, Probe, RolloutStats, Versions, WorkerId
from ray_a3c.runtime.actors.aggregator import Aggregator
from ray_a3c.runtime.actors.heartbeat import Heartbeat, HeartbeatMonitor
from ray_a3c.runtime.actors.learner import LearnerActor
from ray_a3c.runtime.actors.lifecycle import ANY_CONCURRENCY, spawn
from ray_a3c.runtime.actors.worker_pool import HEARTBEATS_PER_SECOND
from ray_a3c.runtime.cluster.machine import usable_cpus
from ray_a3c.runtime.cluster.session import ray_session
from ray_a3c.runtime.transport.channel import channel_to
from ray_a3c.training import resolve

MANY = 1000


def sleeping_settings(seconds: float, workers: int) -> dict[str, Any]:
    share = min(1, usable_cpus() / workers)
    return {"env": partial(slow_cartpole, seconds), "workers": workers, "cpus_per_worker": share}


def throughput() -> None:
    """Each worker has one CartPole whose step sleeps 50 ms. A report comes every 5 rollouts; the first is left out."""
    rows, first_speed = [], 0.0
    for workers in (1, 8, 32):
        sizes = {"envs_per_worker": 1, "rollout_length": 32, "report_steps": 5 * 32 * workers}
        with scratch_trainer(**sleeping_settings(0.05, workers), **sizes) as trainer:
            first, _, last = (trainer.step() for _ in range(3))
            speed = (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])
            first_speed = first_speed or speed
            rows.append(
                [workers, f"{speed:.1f}", f"{speed / workers / first_speed:.1%}", f"{proportional_memory():.1f}"]
            )
    print_table(["Workers", "Steps/s", "Share of linear", "PSS, GB"], rows)


def time_to_score(seeds: list[int]) -> None:
    """CartPole whose step sleeps 5 ms, to a return of 400, with default settings."""

    def row(workers: int, seed: int) -> list[object]:
        with scratch_trainer(**sleeping_settings(0.005, workers), seed=seed, stop_return=400, total_steps=10**6) as run:
            while not run.done:
                run.step()
        return [workers, seed, run.summary["stop_reason"], run.summary["env_steps"], f"{run.summary['seconds']:.1f}"]

    print_table(["Workers", "Seed", "Stop", "Steps", "Seconds"], (row(n, seed) for n in (16, 2) for seed in seeds))


def elastic() -> None:
    """A run of 16 workers has room for 2, then for 16, and then 8 are killed and find no room again."""
    with ray_session(None):
        share = usable_cpus() / 16

        def occupy(workers: int) -> Any:
            return ray.util.placement_group([{"CPU": share}] * workers)

        group = occupy(14)
        group.wait()
        with scratch_trainer(
            **sleeping_settings(0.005, 16), min_workers=2, report_steps=2000, total_steps=10**6
        ) as run:
            phases: dict[int, list[dict[str, Any]]] = {2: [], 16: [], 8: []}
            everything = []

            def train_until(enough: Callable[[dict[str, Any]], bool]) -> None:
                while not enough(report := run.step()):
                    phases.get(report["workers"], []).append(report)
                    everything.append(report)

            train_until(lambda report: report["env_steps"] > 6000)
            ray.util.remove_placement_group(group)
            train_until(lambda report: len(phases[16]) > 10)
            group = occupy(8)  # it gets the room before the replacements do
            titles = {process.pid: "".join(process.cmdline()) for process in psutil.Process().children(recursive=True)}
            for pid in [pid for pid, title in titles.items() if title.startswith("ray::WorkerActor")][:8]:
                os.kill(pid, signal.SIGKILL)
            train_until(lambda report: report["return_mean"] >= 400 or report["env_steps"] > 300_000)
    rows = [
        [name, len(reports), f"{max(r['staleness_mean'] for r in reports):.2f}", f"{reports[-1]['return_mean']:.0f}"]
        for name, reports in {**phases, "all": everything}.items()
        if reports
    ]
    print_table(["Workers", "Reports", "Highest `staleness_mean`", "Last return"], rows)


def cpu_milliseconds(actor: Any, call: Callable[[int], object], count: int = 200) -> float:
    """The CPU time that an actor's process spends on each call."""
    process = psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))
    for sequence in range(1, 21):
        call(sequence)
    before = sum(process.cpu_times()[:2])
    for sequence in range(21, 21 + count):
        call(sequence)
    return 1000 * (sum(process.cpu_times()[:2]) - before) / count


def projection_rows(name: str, env: str) -> list[list[object]]:
    config, source = resolve.check_code(Config(env=env, workers=MANY, total_steps=10**12))
    probe: Probe = serial_runner(env=env).probe(config, source, Path())
    spec = resolve.run_spec(config, source, probe, Path(), None)
    config = spec.config
    alone = serial_runner(env=env, envs_per_worker=1, rollout_length=config.rollout_length, report_steps=2000)
    while not (reports := alone.poll(1, wait=True).reports):
        pass
    steps_a_gradient = config.rollout_length // config.epochs
    demand = MANY * reports[0]["steps_per_second"] / (1 - reports[0]["learner_busy"]) / steps_a_gradient
    values = np.random.default_rng(0).normal(size=len(alone.learner.weights.values)).astype(np.float32)
    touched = np.ones(len(alone.learner.weights.slices), bool)
    metrics = {name: reports[0][name] for name in MEANS if reports[0][name] is not None}

    def gradient(sequence: int, workers: int) -> Gradient:
        stats = (RolloutStats(WorkerId(index, 0), steps_a_gradient, seconds={"env": 0.0}) for index in range(workers))
        infos = (GradientInfo(sequence, 0, config.rollout_length, each, metrics) for each in stats)
        return Gradient(values, touched, tuple(infos))

    def new_learner() -> Any:
        actor = spawn(LearnerActor, {"max_concurrency": ANY_CONCURRENCY})
        ray.get([actor.load.remote(None), actor.start.remote(replace(spec, config=config.replace(derived={})), None)])
        return actor

    def push(actor: Any, sequence: int, workers: int) -> None:
        if sequence * workers * steps_a_gradient % config.report_steps < workers * steps_a_gradient or sequence == 1:
            ray.get(actor.poll.remote(5, False))
        ray.get(actor.push.remote(gradient(sequence, workers), Versions()))

    # With one worker, an aggregator does for each gradient what it otherwise does once a node, so this is a bound.
    learner = new_learner()
    ray.get(learner.poll.remote(10**6, False))
    aggregator = spawn(Aggregator, {"max_concurrency": ANY_CONCURRENCY}, learner, False)
    with channel_to(aggregator, values.nbytes) as send:
        adding = cpu_milliseconds(aggregator, lambda sequence: send(gradient(sequence, 1), Versions()))
    rows = []
    for on_a_node in (1, 16, 64):
        learner = new_learner()
        pushing = cpu_milliseconds(learner, partial(push, learner, workers=on_a_node))
        limits = {"workers": demand, "learner": 1000 * on_a_node / pushing}
        limits |= {"aggregators": 1000 * MANY / on_a_node / adding} if on_a_node > 1 else {}
        limit = min(limits, key=limits.__getitem__)
        rate = limits[limit]
        figures = [rate / config.gradients_per_update, rate * steps_a_gradient]
        gigabits = rate / on_a_node * values.nbytes * 8 / 1e9
        costs = [f"{pushing:.1f}", f"{adding:.1f}" if on_a_node > 1 else ""]
        rows.append([name, on_a_node, *costs, limit, *(f"{figure:,.0f}" for figure in figures), f"{gigabits:.1f}"])
    return rows


def bfloat16_on_the_wire() -> str:
    """What halving a Pong gradient would cost the learner, beside what one copy of it costs."""
    gradient = torch.randn(680_000)
    halved, times = gradient.bfloat16(), []
    for source in (gradient, halved):
        started = time.perf_counter()
        for _ in range(200):
            gradient.lerp_(source.clone().float(), 0.5)
        times.append((time.perf_counter() - started) * 5)
    return f"Receiving and adding a Pong gradient takes {times[0]:.2f} ms in float32, and {times[1]:.2f} in bfloat16."


def projection() -> None:
    """The CPU time of real actors for each push, with updates and reports, and the rates that follow on paper."""
    with ray_session(None):
        rows = [*projection_rows("CartPole", "CartPole-v1"), *projection_rows("Pong", PONG)]
        monitor = spawn(HeartbeatMonitor, {})
        beating = cpu_milliseconds(monitor, lambda task: ray.get(monitor.beat.remote(task, Heartbeat())), 1000)
    header = ["Preset", "Workers a node", "Learner, ms a push", "Aggregator, ms a gradient", "Limit", "Updates/s"]
    print_table([*header, "Steps/s", "Gbit/s each way"], rows)
    print(f"\nHeartbeats take {beating * HEARTBEATS_PER_SECOND / 1000:.0%} of a core, in a process of their own.")
    print(bfloat16_on_the_wire())


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (throughput, time_to_score, elastic, projection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5], help="For time_to_score.")
    torch.set_num_threads(1)
    print(machine())
    arguments = parser.parse_args()
    time_to_score(arguments.seeds) if arguments.benchmark == "time_to_score" else benchmarks[arguments.benchmark]()
