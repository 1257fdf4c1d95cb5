"""The trainer as a Ray Tune trainable."""

import contextlib
import functools
import json
import math
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ray_a3c.config.settings import LIVE, Config, given, settings_with
from ray_a3c.errors import ConfigError, logger
from ray_a3c.runs.checkpoints import copy_run
from ray_a3c.runs.folder import holds_run
from ray_a3c.runs.scores import RETURN_MEAN, Metric
from ray_a3c.runs.settings import saved_settings, write_settings
from ray_a3c.runs.tables import PROGRESS, last_row
from ray_a3c.runtime.cluster import ray_private
from ray_a3c.runtime.cluster.capacity import learner_resources, worker_resources
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths, this_node
from ray_a3c.runtime.ray_runner import RayRunner
from ray_a3c.runtime.runner import Runner
from ray_a3c.training.trainer import Trainer, open_runner
from ray_a3c.tune.trials import bundles, trial_config, trials_that_fit


class A3CTrainable(tune.Trainable):
    """A Tune trainable whose config holds `Config`'s keys. It reports rows of progress.csv, and its `run_dir`.

    It requests its own placement group. Schedule on `time_attr="env_steps"` and `metric="return_mean"`.
    To schedule on another column, also name it as `metric` in the config. A key such as `env_kwargs.demand` sets
    one keyword argument.
    """

    _settings: Config

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        settings = trial_config(config)
        capacity = Cluster(settings.mode).capacity
        resources = resources_here()
        trials_that_fit(settings, capacity, resources)
        # This is the one method that Tune calls in the user's own process.
        ray_private.put_shared(_paths_key(), json.dumps(asdict(DriverPaths.here())))
        if len(capacity.nodes) > 1 or capacity.can_grow:
            _say_where_results_are()
        # The trial's process and its learner stay with Tune's, away from spot nodes and beside its files.
        head = ray_private.HEAD_RESOURCE
        here = {head if head in resources else f"node:{ray.util.get_node_ip_address()}": 0.001}
        wanted = bundles(settings, capacity, resources)
        pinned = len(wanted) if settings.mode == "hogwild" else 2
        return tune.PlacementGroupFactory([{**bundle, **here} for bundle in wanted[:pinned]] + wanted[pinned:])

    def setup(self, config: dict[str, Any]) -> None:
        self._trainer: Trainer | None = None
        self._runners = _ReusedRunner()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Take new settings, and keep the actors. A change of live settings reaches the running workers."""
        if self._storage is not None and (paths := ray_private.get_shared(_paths_key())):
            DriverPaths(**json.loads(paths)).enter()  # Tune's own folder for the trial has none of the user's files
        config = trial_config(new_config)
        storage = self._storage
        self._metric = Metric.parse(new_config.get("metric", RETURN_MEAN))
        if config.run_dir is not None:
            self._run_dir = Path(config.run_dir, self.trial_id).absolute()
        elif storage is not None and storage.storage_filesystem.type_name == "local":
            self._run_dir = Path(storage.trial_fs_path, "run")
        else:
            self._run_dir = Path(self.logdir, "run")
        config = config.replace(run_dir=self._run_dir, seed=config.seed)
        if holds_run(self._run_dir):  # PBT hands over the donor's seed, with which both would see the same episodes
            config = config.replace(seed=saved_settings(self._run_dir)["seed"])
        mutated = {key: value for key, value in given(config).items() if key in settings_with(LIVE)}
        if self._trainer and not self._trainer.done and _is_equal(self._settings.replace(**mutated), config):
            self._trainer.set(**mutated)
        else:
            self._close_run()
        self._settings = config
        return True

    def step(self) -> dict[str, Any]:
        """Train until a report has the metric. A scheduler would let a NaN through its rung for good."""
        trainer = self._run()
        column = self._metric.column
        report = last_row(self._run_dir / PROGRESS) if trainer.done else trainer.step()
        if report and "/" not in column and column not in report:  # only a name with a slash can appear later
            raise ConfigError(self._metric.missing(self._run_dir))
        while report.get(column) is None and not trainer.done:
            report = trainer.step()
        if report.get(column) is None:
            report = {**report, column: self._metric.last(self._run_dir)}
        numbers = {name: math.nan if value is None else value for name, value in report.items()}
        return {**numbers, "run_dir": str(self._run_dir), "done": trainer.done}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._run().checkpoint(keep=False)
        copy_run(self._run_dir, Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Replace the run folder by the checkpoint's, history included, so that it explains the weights.

        Only the seed stays the trial's own.
        """
        self._close_run()
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._run_dir / "checkpoints")
        copy_run(Path(checkpoint), self._run_dir)
        settings = Config(**{**saved_settings(self._run_dir), "seed": self._settings.seed})
        write_settings(self._run_dir, settings)

    def cleanup(self) -> None:
        try:
            self._close_run()
        finally:
            self._runners.close()

    def _run(self) -> Trainer:
        if self._trainer is None:
            self._trainer = _TrialTrainer(self._settings, self._runners)
        return self._trainer

    def _close_run(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()


class _PlacementGroup(Cluster):
    """Places actors in the trial's placement group. Bundle 1 is the learner's, and those after it the workers'."""

    def worker_options(self, config: Config) -> dict[str, Any]:
        return {**worker_resources(config), **self._inside(-1)}

    def learner_options(self, config: Config) -> dict[str, Any]:
        if (group := ray.util.get_current_placement_group()) is None:
            return learner_resources(config, self.capacity)
        bundle = group.bundle_specs[1]
        return {"num_cpus": bundle.get("CPU", 0), "num_gpus": bundle.get("GPU", 0), **self._inside(1)}

    def monitor_options(self) -> dict[str, Any]:
        return {"num_cpus": 0, **self._inside(1)}

    @staticmethod
    def _inside(bundle: int) -> dict[str, Any]:
        group = ray.util.get_current_placement_group()
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle)} if group else {}


class _ReusedRunner:
    """Keeps the actors from one run to the next, as long as they have the right resources."""

    def __init__(self) -> None:
        self._runner: RayRunner | None = None
        self._shape: tuple[Any, ...] = ()

    def open(self, config: Config, interrupted: Callable[[], bool]) -> contextlib.AbstractContextManager[Runner]:
        if not config.workers:
            return open_runner(config, interrupted)
        shape = (config.mode, config.workers, config.device, worker_resources(config))
        if self._runner is None or shape != self._shape:
            self.close()
            self._runner = RayRunner(config, _PlacementGroup(config.mode))
            self._shape = shape
        return contextlib.nullcontext(self._runner)

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.close()


class _TrialTrainer(Trainer):
    """A trainer that pauses at each report, so that a scheduler stops or copies the weights that it has judged."""

    def __init__(self, config: Config, runners: _ReusedRunner) -> None:
        self._open_runner = runners.open
        self._pause_at_reports = True
        super().__init__(config, resume=True)


def resources_here() -> dict[str, float]:
    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == this_node())


def _is_equal(first: Config, second: Config) -> bool:
    with contextlib.suppress(ValueError):  # arrays in `env_kwargs` have no truth value
        return given(first) == given(second)
    return False


def _paths_key() -> str:
    return f"ray_a3c/paths/{ray.get_runtime_context().get_job_id()}"


@functools.cache
def _say_where_results_are() -> None:
    logger.warning(
        "this search spans several nodes, and shared storage is not assumed: every trial's learner, run folder "
        "and checkpoints stay on this node, and only workers go to the others. Fetch the results from here."
    )
