"""The search of Mnih et al. 2016: learning rates drawn log-uniformly from 1e-4 to 1e-2, annealed to 0."""

import sys
from pathlib import Path

from ray import tune

from ray_a3c.tune import A3CTrainable

results = tune.Tuner(
    A3CTrainable,
    param_space={
        "env": sys.argv[1] if len(sys.argv) > 1 else "CartPole-v1",
        "optimizer": "rmsprop",
        "lr": tune.loguniform(1e-4, 1e-2),
        "lr_schedule": "linear",
        "total_steps": 100_000,
    },
    tune_config=tune.TuneConfig(metric="return_mean", mode="max", num_samples=8, reuse_actors=True),
    run_config=tune.RunConfig(storage_path=str(Path("searches").absolute()), verbose=0),
).fit()
print(results.get_dataframe()[["config/lr", "return_mean"]].sort_values("config/lr").to_string(index=False))
