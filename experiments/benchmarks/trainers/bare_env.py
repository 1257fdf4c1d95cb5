"""The limit on speed: the preset's vector env on every core, with random actions and no learning."""

import multiprocessing
import time
from pathlib import Path

import numpy as np
from protocol import Progress, is_atari, task

from ray_a3c import Config
from ray_a3c.config.presets import with_preset
from ray_a3c.envs.context import EnvContext
from ray_a3c.runtime.cluster.machine import usable_cpus
from ray_a3c.training.resolve import check_code

_, env, seed = task()
config, source = check_code(with_preset(Config(env=env), "atari" if is_atari(env) else "classic"))
forking = multiprocessing.get_context("fork")
steps, built = forking.RawArray("q", usable_cpus()), forking.Barrier(usable_cpus() + 1)


def step_at_random(core: int) -> None:
    envs = source.build(EnvContext(Path(), "train", 0, core), max(1, config.total_envs // usable_cpus()), print)
    actions = np.random.default_rng([seed, core]).integers(envs.single_action_space.n, size=(1000, envs.num_envs))
    envs.reset()
    built.wait()
    while True:
        for row in actions:
            envs.step(row)
            steps[core] += len(row)


for core in range(usable_cpus()):
    forking.Process(target=step_at_random, args=(core,), daemon=True).start()
built.wait(timeout=120)
progress = Progress()
while True:
    time.sleep(0.5)
    progress(sum(steps), 0, None)
