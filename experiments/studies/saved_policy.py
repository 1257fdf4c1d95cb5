"""Whether the policy that `stop_return` saves has that level: CartPole to 475, then an evaluation, for each seed."""

import argparse
import tempfile

from ray_a3c import Config, evaluate, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--workers", type=int, default=0)
arguments = parser.parse_args()

scores = []
for seed in range(arguments.seeds):
    with tempfile.TemporaryDirectory() as folder:
        config = Config(env="CartPole-v1", workers=arguments.workers, stop_return=475, seed=seed, run_dir=folder)
        steps = train(config).summary["env_steps"]
        scores.append(evaluate(folder).return_mean)
    print(f"seed {seed}: stopped at {steps:,} steps, and evaluates at {scores[-1]:.1f}", flush=True)
print(f"{sum(score > 450 for score in scores)} of {len(scores)} evaluate above 450.")
