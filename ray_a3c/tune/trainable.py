"""The trainer as a Ray Tune trainable."""

import contextlib
import functools
import json
import logging
import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ray_a3c.config import Config
from ray_a3c.modes import MODES
from ray_a3c.runs.copies import copy_run
from ray_a3c.runs.tables import PROGRESS, last_row
from ray_a3c.runtime.cluster import Cluster
from ray_a3c.runtime.crew import Crew
from ray_a3c.runtime.fleet import Fleet
from ray_a3c.runtime.placement import learner_resources, worker_resources
from ray_a3c.runtime.processes import Home, this_node
from ray_a3c.trainer import Trainer
from ray_a3c.tune.trials import bundles, trial_config, trials_that_fit

_HEAD = "node:__internal_head__"
logger = logging.getLogger("ray_a3c")


class A3CTrainable(tune.Trainable):
    """A trial whose config is `Config`'s keys. It reports rows of progress.csv, and its `run_dir`.

    It requests its own placement group. Schedule on `time_attr="env_steps"` and `metric="return_mean"`.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        settings = trial_config(config)
        capacity = Cluster(settings.mode).capacity
        trials_that_fit(settings, capacity)
        # This is the one method that Tune calls in the user's own process.
        _internal_kv_put(_home_key(), json.dumps(asdict(Home.here())), overwrite=True)
        if len(capacity.nodes) > 1 or capacity.can_grow:
            _say_where_results_are()
        # The trial's process and its learner stay with Tune's, away from spot nodes and beside its files.
        resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == this_node())
        here = {_HEAD if _HEAD in resources else f"node:{ray.util.get_node_ip_address()}": 0.001}
        wanted = bundles(settings, capacity)
        pinned = len(wanted) if settings.mode == "hogwild" else 2
        return tune.PlacementGroupFactory([{**bundle, **here} for bundle in wanted[:pinned]] + wanted[pinned:])

    def setup(self, config: dict[str, Any]) -> None:
        self._trainer: Trainer | None = None
        self._fleets = _Fleets()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The actors stay alive. The next step gives them the new settings, and whatever was loaded."""
        self._close_run()
        if self._storage is not None and (home := _internal_kv_get(_home_key())):
            Home(**json.loads(home)).enter()  # Tune's own folder for the trial has none of the user's files
        config, storage = trial_config(new_config), self._storage
        if config.run_dir is not None:
            self._run_dir = Path(config.run_dir, self.trial_id).absolute()
        elif storage is not None and storage.storage_filesystem.type_name == "local":
            self._run_dir = Path(storage.trial_fs_path, "run")
        else:
            self._run_dir = Path(self.logdir, "run")
        self._settings = config.replace(run_dir=self._run_dir)
        return True

    def step(self) -> dict[str, Any]:
        """Nothing is reported before an episode ends: a scheduler would let NaN through its rung for good."""
        trainer = self._run()
        report = last_row(self._run_dir / PROGRESS) if trainer.done else trainer.step()
        while report.get("return_mean") is None and not trainer.done:
            report = trainer.step()
        numbers = {name: math.nan if value is None else value for name, value in report.items()}
        return {**numbers, "run_dir": str(self._run_dir), "done": trainer.done}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self._run().checkpoint()
        copy_run(self._run_dir, Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint: Any) -> None:
        """The run folder becomes the checkpoint's, history included, so that it explains the weights."""
        self._close_run()
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._run_dir / "checkpoints")
        copy_run(Path(checkpoint), self._run_dir)

    def cleanup(self) -> None:
        try:
            self._close_run()
        finally:
            self._fleets.close()

    def _run(self) -> Trainer:
        if self._trainer is None:
            self._trainer = _TrialTrainer(self._settings, self._fleets)
        return self._trainer

    def _close_run(self) -> None:
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            trainer.close()


class _PlacementGroup(Cluster):
    """Bundle 1 is the learner's, and those after it the workers'."""

    def worker_options(self, config: Config) -> dict[str, Any]:
        return {**worker_resources(config), **self._inside(-1)}

    def learner_options(self, config: Config) -> dict[str, Any]:
        return {**learner_resources(config, self.capacity), **self._inside(1)}

    @staticmethod
    def _inside(bundle: int) -> dict[str, Any]:
        group = ray.util.get_current_placement_group()
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(group, bundle)} if group else {}


class _Fleets:
    """Keeps a fleet from one run to the next, as long as it has the right shape."""

    def __init__(self) -> None:
        self._fleet: Fleet | None = None
        self._shape: tuple[Any, ...] = ()

    def get(self, config: Config) -> Fleet:
        shape = (config.mode, config.workers, config.device, worker_resources(config))
        if self._fleet is None or shape != self._shape:
            self.close()
            self._fleet, self._shape = Fleet(config, MODES[config.mode], _PlacementGroup(config.mode)), shape
        return self._fleet

    def close(self) -> None:
        fleet, self._fleet = self._fleet, None
        if fleet is not None:
            fleet.close()


class _TrialTrainer(Trainer):
    def __init__(self, config: Config, fleets: _Fleets) -> None:
        self._fleets = fleets
        super().__init__(config, resume=True)

    def _hire(self, config: Config) -> tuple[Crew, Config]:
        return (self._fleets.get(config), config) if config.workers else super()._hire(config)


def _home_key() -> str:
    return f"ray_a3c/home/{ray.get_runtime_context().get_job_id()}"


@functools.cache
def _say_where_results_are() -> None:
    logger.warning(
        "this search spans several nodes, and shared storage is not assumed: every trial's learner, run folder "
        "and checkpoints stay on this node, and only workers go to the others. Fetch the results from here."
    )
