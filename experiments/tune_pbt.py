"""Population-based training: the worse trials take a better one's weights, and mutate its settings."""

from pathlib import Path

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

from ray_a3c.tune import A3CTrainable

mutations = {"lr": tune.loguniform(1e-5, 1e-2), "entropy_coef": tune.loguniform(1e-4, 1e-1)}
results = tune.Tuner(
    A3CTrainable,
    param_space={"env": "CartPole-v1", "total_steps": 150_000, **mutations},
    tune_config=tune.TuneConfig(
        metric="return_mean",
        mode="max",
        num_samples=4,
        scheduler=PopulationBasedTraining("env_steps", perturbation_interval=30_000, hyperparam_mutations=mutations),
        reuse_actors=True,
    ),
    run_config=tune.RunConfig(storage_path=str(Path("searches").absolute()), verbose=0),
).fit()
print(results.get_dataframe()[["config/lr", "config/entropy_coef", "return_mean"]].to_string(index=False))
