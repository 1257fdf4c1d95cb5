"""Weights & Biases."""

import os
from pathlib import Path
from typing import Any

from ray_a3c.errors import import_extra
from ray_a3c.trackers.base import CLOSE_SECONDS, PROJECT, Numbers, Tracker


class WandB(Tracker):
    """A callback that sends reports to Weights & Biases. `options` go to `wandb.init`."""

    name = "Weights & Biases"
    record_name = "wandb.json"

    def __init__(self, *, close_seconds: float = CLOSE_SECONDS, **options: Any) -> None:
        super().__init__(close_seconds)
        self._wandb = import_extra("wandb", "wandb")
        self._options = options

    def open(self, run_id: str | None, run_dir: Path, settings: dict[str, Any]) -> str:
        defaults = {"project": PROJECT, "name": f"{run_dir.parent.name}/{run_dir.name}", "dir": str(run_dir)}
        options: dict[str, Any] = {
            **{key: value for key, value in defaults.items() if f"WANDB_{key.upper()}" not in os.environ},
            # By default it would take over the process's output, wait for ever at the end, and upload the command
            # line, which may hold a secret.
            "settings": self._wandb.Settings(console="off", finish_timeout=self.close_seconds, x_disable_meta=True),
            "resume": "allow",
            "reinit": "create_new",
            **self._options,
            **({"id": run_id} if run_id else {}),
        }
        self._run = self._wandb.init(**options)
        self._run.config.update(settings, allow_val_change=True)
        # Its own step may only rise, and a run that rolls back to a checkpoint repeats steps.
        self._run.define_metric("*", step_metric="env_steps")
        return self._run.id

    def send(self, reports: list[Numbers]) -> None:
        for report in reports:
            self._run.log(report)

    def finish(self, stop_reason: str | None) -> None:
        self._run.summary["stop_reason"] = stop_reason
        self._run.finish(exit_code=int(stop_reason == "failed"))
