"""Writing the learner's news to the run folder, so that files and checkpoints always agree."""

import contextlib
import json
import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

from ray_a3c.envs.spaces import space_to_json
from ray_a3c.errors import TrainingError
from ray_a3c.rl.messages import News, Setup, State
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.events import Events
from ray_a3c.runs.faults import FaultLog
from ray_a3c.runs.files import write_atomically
from ray_a3c.runs.folder import SUMMARY
from ray_a3c.runs.tables import EPISODES, PROGRESS, Table, read_table

Output = TypeVar("Output", Table, Events)
EPISODE_COLUMNS = ("env_steps", "seconds", "worker", "return", "length")


class Recorder:
    def __init__(self, setup: Setup, state: State | None) -> None:
        """Open the folder's files as they were when `state` was saved."""
        self._run_dir = run_dir = setup.run_dir
        self._checkpoints = Checkpoints(run_dir)
        self.faults = FaultLog(run_dir)
        self.summary: dict[str, Any] = {}
        self._about = {
            "observation_space": space_to_json(setup.blueprint.spaces.observation),
            "action_space": space_to_json(setup.blueprint.spaces.action),
            "frames_per_step": setup.source.frames_per_step,
        }
        self._versions = _versions()
        self._outputs = contextlib.ExitStack()
        self.roll_back(state)

    def roll_back(self, state: State | None) -> None:
        self.close()
        run_dir, rows = self._run_dir, state.record["rows"] if state else {PROGRESS: 0, EPISODES: 0}
        with writing(run_dir):
            self._checkpoints.set_aside_after(state.record["env_steps"] if state else 0)
            self._progress = self._opened(Table(run_dir / PROGRESS, rows[PROGRESS]))
            self._episodes = self._opened(Table(run_dir / EPISODES, rows[EPISODES], EPISODE_COLUMNS))
            self._events = self._opened(Events(run_dir, read_table(run_dir / PROGRESS)))

    def record(self, news: News) -> None:
        with writing(self._run_dir):
            for fault in news.faults:
                self.faults.add(fault)
            self._episodes.append(news.episodes)
            if news.report is not None:
                self._progress.append_named(news.report)
                self._events.add(news.report)
            if news.state is not None:
                self._save(news.state, news.best)

    def conclude(self, stop_reason: str, error: str | None = None) -> None:
        self.summary |= {"stop_reason": stop_reason, "error": error}
        with writing(self._run_dir):
            self._write_summary()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._outputs.close()

    def _opened(self, output: Output) -> Output:
        self._outputs.callback(output.close)
        return output

    def _save(self, state: State, best: State | None) -> None:
        self._progress.sync()
        self._episodes.sync()
        state.record |= self._about | {"rows": {PROGRESS: self._progress.rows, EPISODES: self._episodes.rows}}
        if best is not None:
            best.record |= self._about
        self._checkpoints.save(state, best)
        books = state.record["books"]
        self.summary = {
            **{key: books[key] for key in ("env_steps", "episodes", "return_mean", "seconds")},
            "frames": books["env_steps"] * state.record["frames_per_step"],
            "updates": books["version"],
            "stop_reason": None,
            "error": None,
            **{key: books[key] for key in ("worker_restarts", "env_restarts", "learner_restarts")},
            "ledger": books["ledger"]["counts"],
            "device": state.record["device"],
            "versions": self._versions,
        }
        self._write_summary()

    def _write_summary(self) -> None:
        write_atomically(self._run_dir / SUMMARY, (json.dumps(self.summary, indent=2) + "\n").encode())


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
