"""MLflow."""

import json
import os
import re
import time
import zlib
from pathlib import Path
from typing import Any

from ray_a3c.errors import import_extra
from ray_a3c.trackers.base import CLOSE_SECONDS, PROJECT, Numbers, Tracker

_STATUSES: dict[str | None, str] = {"failed": "FAILED", "interrupted": "KILLED"}
_MAX_NAME = 250


class MLflow(Tracker):
    """A callback that sends reports to MLflow. It also reads MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME."""

    name = "MLflow"
    record_name = "mlflow.json"

    def __init__(
        self, *, tracking_uri: str | None = None, experiment: str | None = None, close_seconds: float = CLOSE_SECONDS
    ) -> None:
        super().__init__(close_seconds)
        self._mlflow = import_extra("mlflow", "mlflow")
        self._tracking_uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or PROJECT

    def open(self, run_id: str | None, run_dir: Path, settings: dict[str, Any]) -> str:
        self._client = client = self._mlflow.MlflowClient(self._tracking_uri)
        self._settings = {key: text if isinstance(text, str) else json.dumps(text) for key, text in settings.items()}
        if run_id is None:
            found = client.get_experiment_by_name(self._experiment)
            experiment = found.experiment_id if found else client.create_experiment(self._experiment)
            run_id = client.create_run(experiment, run_name=f"{run_dir.parent.name}/{run_dir.name}").info.run_id
        else:
            client.update_run(run_id, status="RUNNING")
        self._id = run_id
        self._names: dict[str, str] = {}
        return run_id

    def send(self, reports: list[Numbers]) -> None:
        self._send_settings()
        now = int(1000 * time.time())
        metrics = [
            self._mlflow.entities.Metric(self._metric_name(name), value, now, int(report["env_steps"]))
            for report in reports
            for name, value in report.items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def finish(self, stop_reason: str | None) -> None:
        self._send_settings()
        self._client.set_tag(self._id, "stop_reason", stop_reason)
        self._client.set_terminated(self._id, _STATUSES.get(stop_reason, "FINISHED"))

    def _send_settings(self) -> None:
        """Send the settings once. A parameter can never change, so one that a resume has changed becomes a tag."""
        if not self._settings:
            return
        entities = self._mlflow.entities
        known = self._client.get_run(self._id).data.params
        settings = self._settings.items()
        new = [entities.Param(key, text) for key, text in settings if key not in known]
        changed = [entities.RunTag(f"resumed.{key}", text) for key, text in settings if known.get(key, text) != text]
        self._client.log_batch(self._id, params=new, tags=changed)
        self._settings = {}

    def _metric_name(self, column: str) -> str:
        """A name that MLflow takes, and that no other column has. One that it refuses would lose the whole batch.

        Its file store keeps `cost` as a file and `cost/fuel` in a folder, so those two cannot both stay as they are.
        """
        if column not in self._names:
            name = "/".join(part if part.strip(". ") else "_" for part in re.sub(r"[^\w.\- /]", "_", column).split("/"))
            known = self._names.values()
            if any(other.startswith(f"{name}/") for other in known):
                name += "_"
            while outer := next((other for other in known if name.startswith(f"{other}/")), None):
                name = f"{outer}_{name[len(outer) :]}"
            if name != column or len(name.encode()) > _MAX_NAME:
                name = (
                    f"{name.encode()[: _MAX_NAME - 9].decode(errors='ignore')}-{zlib.crc32(ascii(column).encode()):08x}"
                )
            self._names[column] = name
        return self._names[column]
