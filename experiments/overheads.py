"""What supervision with checkpoints costs, and what support for any space, masks and memory costs.

A shared machine's speed drifts by more than either, so each is switched on and off many times in one run.
"""

import asyncio
import contextlib
import math
import time
from statistics import fmean, stdev
from typing import Any
from unittest import mock

import numpy as np
import ray
import torch
from learner_update import worker_and_setup
from measuring import PONG, machine, print_table, scratch_trainer

from ray_a3c.envs import native
from ray_a3c.modes import MODES
from ray_a3c.modes.a3c import A3C
from ray_a3c.rl.learner import Learner


def cost(with_it: list[float], without: list[float]) -> str:
    """The share of speed lost, with its standard error."""
    losses = [(off - on) / fmean(without) for on, off in zip(with_it, without, strict=True)]
    return f"{fmean(losses):.1%} ± {stdev(losses) / math.sqrt(len(losses)):.1%}"


def supervision(pairs: int, **settings: Any) -> str:
    """Off: no pulses, no checks, no checkpoints. On: all of them, and a checkpoint's share of the 60 s."""
    speeds: dict[bool, list[float]] = {True: [], False: []}
    checkpoint_seconds = []
    with mock.patch.dict(MODES, a3c=Switchable), scratch_trainer(checkpoint_seconds=10**6, **settings) as trainer:
        fleet, steps = trainer._crew, [trainer.step() for _ in range(5)][-1]["env_steps"]
        for pair in range(pairs):
            for on in (True, False) if pair % 2 else (False, True):
                ray.get(fleet._hub.actor.switch.remote(on))
                with contextlib.nullcontext() if on else mock.patch.object(fleet, "_supervise"):
                    before, started = steps, time.perf_counter()
                    steps = trainer.step()["env_steps"]
                    speeds[on].append((steps - before) / (time.perf_counter() - started))
        fleet._hub.actor.switch.remote(True)
        for _ in range(5):
            trainer.step()
            started = time.perf_counter()
            trainer.checkpoint()
            checkpoint_seconds.append(time.perf_counter() - started)
    paused = fmean(checkpoint_seconds) / 60  # as if all training stood still for a checkpoint
    return cost([value * (1 - paused) for value in speeds[True]], speeds[False])


class Switchable(A3C):
    """While pulses are off, the hub does not answer one, and so no other is sent."""

    def __init__(self) -> None:
        super().__init__()
        self.on = asyncio.Event()
        self.on.set()

    async def switch(self, on: bool) -> None:
        self.on.set() if on else self.on.clear()

    async def pulse(self, sender: Any, pulse: Any) -> bool:
        await self.on.wait()
        return await super().pulse(sender, pulse)


def specialised(worker: Any) -> contextlib.ExitStack:
    """Replace each general step of the hot path by one for a single `Box` in and a single `Discrete` out."""
    network, envs, stack = worker.network, worker._envs, contextlib.ExitStack()
    (normaliser,), distribution = network._inputs, network.distribution
    dtype = envs.observations[0].dtype
    shortcut, encode = worker._collector._shortcut, network.encoder.images[0] if network.convolves else None

    def act(observations: list[Any], state: None, masks: None, noise: Any) -> tuple[list[Any], None]:
        if shortcut:
            outputs = shortcut(observations[0])
        else:
            outputs = network.policy_head(encode(normaliser.forward(torch.from_numpy(observations[0]))))
        return [(outputs + noise).argmax(1)], None

    def score(outputs: Any, choices: list[Any]) -> tuple[Any, Any]:
        logs = outputs.log_softmax(1)
        return logs.gather(1, choices[0][:, None])[:, 0], -(logs.exp() * logs).sum(1)

    for owner, name, replacement in [
        (worker._collector, "_act", act),
        (distribution, "score", score),
        (distribution, "to_env", lambda choices: choices),
        (envs._reader, "read_batch", lambda observations, count: [np.array(observations, dtype, order="C")]),
        (envs, "_read_masks", lambda *_, **__: None),
        (native, "assemble", lambda space, actions: actions[0]),
    ]:
        stack.enter_context(mock.patch.object(owner, name, replacement))
    return stack


def generality(pairs: int, env: str, preset: str) -> str:
    """A rollout and its updates in one process. Under Ray, the transport makes the share smaller still."""
    torch.set_num_threads(1)
    worker, setup = worker_and_setup(env=env, preset=preset)
    learner = Learner(setup)
    learner.apply_asynchronously(worker.work(learner.reply()))
    speeds: dict[bool, list[float]] = {True: [], False: []}
    for pair in range(-4, pairs):
        for general in (True, False) if pair % 2 else (False, True):
            with contextlib.nullcontext() if general else specialised(worker):
                started = time.perf_counter()
                for _ in range(setup.config.epochs):
                    learner.apply_asynchronously(worker.work(learner.reply()))
                speeds[general] += [1 / (time.perf_counter() - started)] * (pair >= 0)
    return cost(speeds[True], speeds[False])


if __name__ == "__main__":
    print(machine())
    tasks = {
        "Supervision and checkpoints, CartPole": lambda: supervision(90, env="CartPole-v1"),
        "Supervision and checkpoints, Pong": lambda: supervision(34, env=PONG, report_steps=1024),
        "Generality, CartPole": lambda: generality(400, "CartPole-v1", "classic"),
        "Generality, Pong": lambda: generality(24, PONG, "atari"),
    }
    print_table(["Cost of", "Throughput lost"], ([name, task()] for name, task in tasks.items()))
