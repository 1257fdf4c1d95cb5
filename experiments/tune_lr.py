"""The search of Mnih et al. 2016: their settings, with learning rates drawn log-uniformly from 1e-4 to 1e-2.

The defaults are small. At the paper's size: PongNoFrameskip-v4 --samples 50 --workers 16 --total-steps 8e7
"""

import argparse
from pathlib import Path

from ray import tune

from ray_a3c.tune import A3CTrainable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env", nargs="?", default="CartPole-v1")
parser.add_argument("--samples", type=int, default=8)
parser.add_argument("--workers", type=int, default=1)
parser.add_argument("--total-steps", type=float, default=100_000)
arguments = parser.parse_args()
is_atari = arguments.env.startswith("ALE/") or "NoFrameskip" in arguments.env

results = tune.Tuner(
    A3CTrainable,
    param_space={
        "env": arguments.env,
        "preset": "paper",
        "model": "paper" if is_atari else "auto",  # the paper's network takes only images
        "gradients_per_update": 1,
        "lr": tune.loguniform(1e-4, 1e-2),
        "workers": arguments.workers,
        "total_steps": arguments.total_steps,
    },
    tune_config=tune.TuneConfig(metric="return_mean", mode="max", num_samples=arguments.samples, reuse_actors=True),
    run_config=tune.RunConfig(storage_path=str(Path("searches").absolute()), verbose=0),
).fit()
print(results.get_dataframe()[["config/lr", "return_mean"]].sort_values("config/lr").to_string(index=False))
