"""Writing what the learner reports to the run folder, so that files and checkpoints always agree."""

import contextlib
import json
import platform
from collections.abc import Iterator
from contextlib import closing
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ray_a3c.config import Config
from ray_a3c.config.digests import digests
from ray_a3c.config.files import public_text
from ray_a3c.errors import TrainingError
from ray_a3c.learner.status import LearnerState, LearnerStatus
from ray_a3c.messages import Report, RunSpec
from ray_a3c.models.saved_policy import PolicyState
from ray_a3c.runs.checkpoint_format import Checkpoint, Description, PolicyFile, SavedEvaluation, SavedSteering
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.events import Events
from ray_a3c.runs.faults import FaultLog
from ray_a3c.runs.files import strict_json, write_atomically
from ray_a3c.runs.folder import CONFIG, SUMMARY
from ray_a3c.runs.settings import read_summary, settings_text
from ray_a3c.runs.tables import EPISODES, PROGRESS, Table, read_table

EPISODE_COLUMNS = ("env_steps", "seconds", "worker", "return", "length")


class Recorder:
    def __init__(self, spec: RunSpec, checkpoint: Checkpoint | None) -> None:
        """Open the folder's files as they were when `checkpoint` was saved."""
        self._run_dir = run_dir = spec.run_dir
        self._checkpoints = Checkpoints(run_dir)
        self.faults = FaultLog(run_dir)
        self.summary: dict[str, Any] = {}
        self._description = Description(spec.network.spaces, spec.network.architecture, spec.source.frames_per_step, "")
        self._versions = _versions()
        self._outputs = contextlib.ExitStack()
        self._digests = digests(spec.config)
        self._kept = list(checkpoint.kept) if checkpoint else []
        if checkpoint and read_summary(run_dir).get("stop_reason") not in (None, "interrupted", "failed"):
            self.keep(checkpoint.policy.env_steps)  # it is what a finished run handed over
        self.change_config(spec.config)
        # A new folder is a run's only once it has its settings. A resume that a table refuses must change nothing.
        if checkpoint is None:
            self._write_config()
        self.roll_back(checkpoint)

    def change_config(self, config: Config) -> None:
        """Save these settings with the next checkpoint, so that they are never ahead of the run that a resume finds."""
        self._unsaved_config: Config | None = config

    def keep(self, env_steps: int) -> None:
        self._kept = sorted({*self._kept, env_steps})

    def roll_back(self, checkpoint: Checkpoint | None) -> None:
        self.close()
        run_dir = self._run_dir
        rows = checkpoint.rows if checkpoint else {PROGRESS: 0, EPISODES: 0}
        with writing(run_dir):
            self._checkpoints.set_aside_after(checkpoint.policy.env_steps if checkpoint else 0)
            opened = self._outputs.enter_context
            self._progress = opened(closing(Table(run_dir / PROGRESS, rows[PROGRESS])))
            self._episodes = opened(closing(Table(run_dir / EPISODES, rows[EPISODES], EPISODE_COLUMNS)))
            self._events = opened(closing(Events(run_dir, read_table(run_dir / PROGRESS))))

    def record(self, status: LearnerStatus) -> None:
        with writing(self._run_dir):
            for fault in status.faults:
                self.faults.add(fault)
            for warning in status.warnings:
                self.faults.warn_once(warning)
            self._episodes.append(status.episodes)
            for report in status.reports:
                self._progress.append_named(report)
                self._events.add(report)

    def save(
        self, learner: LearnerState, best: PolicyState | None, steering: SavedSteering, held_out: SavedEvaluation | None
    ) -> None:
        """Write a checkpoint and the summary, which must agree with all that has been recorded."""
        rows = {PROGRESS: self._progress.rows, EPISODES: self._episodes.rows}
        self._write_config()
        checkpoint = Checkpoint(self._description, learner.policy, learner, rows, steering, held_out, self._kept)
        with writing(self._run_dir):
            self._progress.sync()
            self._episodes.sync()
            self._checkpoints.save(checkpoint, PolicyFile(self._description, best) if best else None)
            self._write_summary(self._summary_of(learner))

    def amend(self, reports: list[int], cells: Report) -> None:
        """Add to the reports of these env steps, which follow each other and are written already."""
        with writing(self._run_dir):
            self._progress.amend(reports[0], reports[-1], cells)
            for env_steps in reports:
                self._events.add({"env_steps": env_steps, **cells})

    def conclude(self, stop_reason: str, error: str | None = None) -> None:
        with writing(self._run_dir):
            self._write_summary(self.summary | {"stop_reason": stop_reason, "error": error})

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._outputs.close()

    def _write_config(self) -> None:
        if self._unsaved_config is not None:
            with writing(self._run_dir):
                text = settings_text(self._run_dir, self._unsaved_config)
                write_atomically(self._run_dir / CONFIG, text.encode())
            self._description = self._description._replace(settings=public_text(text))
            self._unsaved_config = None

    def _summary_of(self, learner: LearnerState) -> dict[str, Any]:
        training = learner.training
        return {
            "env_steps": training.env_steps,
            "episodes": training.episodes,
            "return_mean": training.return_mean,
            "seconds": training.clock.seconds,
            **({} if learner.pool.elo is None else {"elo": learner.pool.elo}),
            "frames": training.env_steps * self._description.frames_per_step,
            "updates": training.version,
            "stop_reason": None,
            "error": None,
            **{key: getattr(training, key) for key in ("worker_restarts", "env_restarts", "learner_restarts")},
            "ledger": learner.ledger.counts(),
            "device": learner.device,
            "versions": self._versions,
            **({"digests": self._digests} if self._digests else {}),
        }

    def _write_summary(self, summary: dict[str, Any]) -> None:
        text = strict_json(summary, indent=2)
        self.summary = json.loads(text)
        write_atomically(self._run_dir / SUMMARY, f"{text}\n".encode())


class WriteError(TrainingError):
    pass


@contextlib.contextmanager
def writing(run_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write to {run_dir}: {error.strerror or error}. What was saved before is whole: "
            "mend that, then resume."
        ) from error


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("ray_a3c", "ray", "torch", "gymnasium", "ale-py", "numpy"):
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
