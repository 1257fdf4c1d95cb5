"""A search file in Ray Tune's own terms."""

import contextlib
import logging
import os
import random
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.search import BasicVariantGenerator

from ray_a3c.runs.folder import SUMMARY
from ray_a3c.runs.scores import RETURN_MEAN, Metric, format_return
from ray_a3c.runs.tables import PROGRESS
from ray_a3c.runtime.cluster.session import environment
from ray_a3c.runtime.signals import Interrupts, exception_for
from ray_a3c.tune.ranking import Trial
from ray_a3c.tune.search_file import Dimension, Search
from ray_a3c.tune.trainable import A3CTrainable

TRIALS = "trials"
_TUNE_VARIABLES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints a banner even when told to be silent
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "5",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def fit(search: Search, at_once: int, say: Callable[[str], None]) -> tuple[list[Trial], list[str]]:
    """Run the search. Return the trials that ran, and the errors of those that failed."""
    random.seed(search.seed)
    np.random.seed(search.seed % 2**32)
    for name in ("ray.tune", "optuna"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    space = {**search.config, **{key: _domain(dimension) for key, dimension in search.space.items()}}
    if (column := _steering_metric(search).column) != RETURN_MEAN:
        space["metric"] = column
    folder = str(search.folder / TRIALS)
    with environment(_TUNE_VARIABLES), Interrupts(on_first=_stop_tune).deferred():
        if tune.Tuner.can_restore(folder):
            tuner = tune.Tuner.restore(folder, A3CTrainable, resume_errored=True, param_space=space)
        else:
            tuner = _new_tuner(search, space, at_once, say)
        grid = tuner.fit()
    results = [grid[index] for index in range(len(grid))]
    trials = [
        Trial.read({key: result.config[key] for key in search.space}, Path(result.path, "run"), search.ranked_by)
        for result in results
        if not result.error and result.config and Path(result.path, "run", SUMMARY).exists()
    ]
    return trials, [str(result.error) for result in results if result.error]


def _steering_metric(search: Search) -> Metric:
    """The metric that Tune is told: the search's own only if Tune acts on it, so that a resume may change it."""
    return search.ranked_by if search.is_steered else Metric()


def _new_tuner(search: Search, space: dict[str, Any], at_once: int, say: Callable[[str], None]) -> tune.Tuner:
    metric = _steering_metric(search)
    # Every point of the grid gets the same draws, or no two seeds would share a config. PBT wants them varied.
    searcher: Any = BasicVariantGenerator(constant_grid_search=search.scheduler != "pbt")
    if search.search == "optuna":
        from ray.tune.search.optuna import OptunaSearch

        searcher = OptunaSearch(seed=search.seed)
        logging.getLogger("optuna").setLevel(logging.CRITICAL)
    return tune.Tuner(
        A3CTrainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric=metric.column,
            mode="max" if metric.sign > 0 else "min",
            num_samples=search.samples,
            search_alg=searcher,
            scheduler=_scheduler(search),
            max_concurrent_trials=at_once if search.search == "optuna" else None,  # it learns from ended trials
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=TRIALS,
            storage_path=str(search.folder),
            verbose=0,
            callbacks=[_Progress(say, search.ranked_by)],
            checkpoint_config=tune.CheckpointConfig(num_to_keep=4, checkpoint_at_end=False),
        ),
    )


def _domain(dimension: Dimension) -> Any:
    if dimension.kind in ("grid", "choice"):
        return (tune.grid_search if dimension.kind == "grid" else tune.choice)(dimension.values)
    low, high = dimension.values
    if isinstance(low, int):
        return (tune.randint if dimension.kind == "uniform" else tune.lograndint)(low, high + 1)
    return (tune.uniform if dimension.kind == "uniform" else tune.loguniform)(low, high)


def _scheduler(search: Search) -> TrialScheduler | None:
    if search.scheduler == "asha":
        # Trials stop by themselves at total_steps, so max_t only has to lie beyond every rung.
        return _ResumableASHA(
            time_attr="env_steps",
            max_t=2**53,
            grace_period=search.interval_steps,
            reduction_factor=search.reduction_factor,
        )
    if search.scheduler == "pbt":
        mutations = {
            key: dimension.values if dimension.kind in ("grid", "choice") else _domain(dimension)
            for key, dimension in search.space.items()
            if key in search.mutable
        }
        return PopulationBasedTraining(
            time_attr="env_steps", perturbation_interval=search.interval_steps, hyperparam_mutations=mutations
        )
    return None


class _ResumableASHA(ASHAScheduler):
    """ASHA that rebuilds its rungs from the trials' reports, as Tune restores the trials but not the scheduler.

    Saved searches hold this class by name, as they do `_Progress`.
    """

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        reported = trial.last_result.get("env_steps")
        if reported and Path(trial.path, "run", PROGRESS).exists():
            for row in Metric(trial.config.get("metric", RETURN_MEAN)).rows(Path(trial.path, "run")):
                if row["env_steps"] <= reported:
                    self.on_trial_result(tune_controller, trial, row)


class _Progress(tune.Callback):
    _metric = Metric()
    """Tune unpickles this class with a stored search, which need not have set a metric."""

    def __init__(self, say: Callable[[str], None], metric: Metric) -> None:
        self._say = say
        self._metric = metric

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        result = trial.last_result
        scores = f"return {format_return(result['return_mean'])}"
        if self._metric.column != RETURN_MEAN:
            scores += f", {self._metric.column} {format_return(self._metric.last(Path(result['run_dir'])))}"
        with contextlib.suppress(OSError):  # a full disk under stdout is reported at the end, with the results saved
            self._say(f"Trial {trial.trial_id}: {scores} at {result['env_steps']:,} steps.")


def _stop_tune(number: int) -> None:
    """Send SIGUSR1, at which Tune saves the search and stops. It would not notice SIGTERM, and would hide SIGINT."""
    if not callable(signal.getsignal(signal.SIGUSR1)):
        raise exception_for(number)
    os.kill(os.getpid(), signal.SIGUSR1)
