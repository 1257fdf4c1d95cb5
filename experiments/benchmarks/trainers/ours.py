"""ray_a3c: its preset, that with one change, or the settings of Stable-Baselines3's A2C for Atari."""

from protocol import Progress, is_atari, task

from ray_a3c import Config, Trainer
from ray_a3c.runtime.cluster.machine import usable_cpus

VARIANTS = {
    "preset": {},
    "64-envs": {"envs_per_worker": 64, "rollout_length": 64},
    "million-steps": {"total_steps": 10**6},
    "one-epoch": {"epochs": 1},
    "as-sb3": {
        "preset": "paper",
        "mode": "a2c",
        "model": "nature",
        "envs_per_worker": max(1, 16 // usable_cpus()),
        "optimizer_epsilon": 1e-5,
        "max_grad_norm": 0.5,
        "lr_schedule": "constant",
    },
}

variant, env, seed = task()
config = Config(env=env, seed=seed, total_steps=10**9, report_steps=1024 if is_atari(env) else 8192, run_dir="run")
with Trainer(config.replace(**VARIANTS[variant])) as trainer:
    progress = Progress()
    while True:
        if (report := trainer.step())["updates"]:
            progress(report["env_steps"], report["episodes"], report["return_mean"], report["seconds"])
