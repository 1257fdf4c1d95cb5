"""A3C against A2C over seeds, as a table and a plot."""

from pathlib import Path

from ray import tune

from ray_a3c import plot
from ray_a3c.tune import A3CTrainable

results = tune.Tuner(
    A3CTrainable,
    param_space={
        "env": "CartPole-v1",
        "workers": 2,
        "mode": tune.grid_search(["a3c", "a2c"]),
        "seed": tune.grid_search([0, 1, 2]),
        "stop_return": 475,
    },
    tune_config=tune.TuneConfig(reuse_actors=True),
    run_config=tune.RunConfig(storage_path=str(Path("searches").absolute()), verbose=0),
).fit()
print(results.get_dataframe().groupby("config/mode")[["env_steps", "seconds"]].median())
print(plot([result.metrics["run_dir"] for result in results], output="searches/a3c_vs_a2c.png"))
