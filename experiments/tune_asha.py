"""ASHA over 12 configs for CartPole: the worse ones stop early."""

import json
from pathlib import Path

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from ray_a3c.tune import A3CTrainable

TRIALS, STEPS = 12, 300_000

np.random.seed(0)
results = tune.Tuner(
    A3CTrainable,
    param_space={
        "env": "CartPole-v1",
        "lr": tune.loguniform(1e-5, 1e-2),
        "entropy_coef": tune.loguniform(1e-4, 1e-1),
        "gae_lambda": tune.uniform(0.8, 1.0),
        "total_steps": STEPS,
    },
    tune_config=tune.TuneConfig(
        metric="return_mean",
        mode="max",
        num_samples=TRIALS,
        scheduler=ASHAScheduler(time_attr="env_steps", grace_period=30_000, reduction_factor=3, max_t=STEPS),
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(storage_path=str(Path("searches").absolute()), verbose=0),
).fit()

best = results.get_best_result()
steps = sum(json.loads(Path(result.metrics["run_dir"], "summary.json").read_text())["env_steps"] for result in results)
print(f"Best: return {best.metrics['return_mean']:.1f} with {best.config}")
print(f"{steps:,} steps, {steps / (TRIALS * STEPS):.0%} of running all {TRIALS} trials to the end")
