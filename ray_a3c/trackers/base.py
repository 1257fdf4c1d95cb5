"""What every tracker shares: a thread that training never waits for, and a record that a resume goes on from."""

import atexit
import contextlib
import json
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_a3c.config.files import public_settings
from ray_a3c.errors import ConfigError, logger
from ray_a3c.runs.files import write_atomically
from ray_a3c.runs.tables import PROGRESS, read_table

if TYPE_CHECKING:
    from ray_a3c.training.trainer import Trainer

PROJECT = "ray-a3c"
CLOSE_SECONDS = 15.0
EXIT_SECONDS = 1.0
RETRY_SECONDS = (0.5, 60.0)
"""The first pause after a failure, which then doubles, and the longest."""
BATCH_SIZE = 20
Numbers = dict[str, float]


class Tracker(ABC):
    """A callback for one run at a time. The abstract methods are called in its thread, and may fail or block."""

    name: str
    record_name: str
    """The file in the run folder that holds the tracker's id for the run, and the last step that it was sent."""
    _thread: threading.Thread | None = None

    def __init__(self, close_seconds: float) -> None:
        self.close_seconds = close_seconds

    @abstractmethod
    def open(self, run_id: str | None, run_dir: Path, settings: dict[str, Any]) -> str:
        """Go on in the tracker's run `run_id`, or begin one. Returns its id."""

    @abstractmethod
    def send(self, reports: list[Numbers]) -> None: ...

    @abstractmethod
    def finish(self, stop_reason: str | None) -> None: ...

    def on_start(self, trainer: "Trainer") -> None:
        if self._thread is not None and self._thread.is_alive():
            raise ConfigError(f"this {self.name} callback is still busy with another run. Give each run its own.")
        self._record_path = trainer.run_dir / self.record_name
        self._run_id, self._sent_steps, self._sent_evaluations = _read_record(self._record_path)
        self._queued_steps = self._sent_steps
        self._queued_evaluations = set(self._sent_evaluations)
        self._unsent: deque[Numbers] = deque()
        self._stop_reason: str | None = None
        self._changed = threading.Condition()
        self._deadline = math.inf
        self._catch_up(trainer.run_dir)
        arguments = trainer.run_dir, public_settings(trainer.config)
        self._thread = threading.Thread(target=self._keep_trying, args=arguments, name=self.name, daemon=True)
        # A library's own clean-up at exit wakes the thread, and Python aborts if it prints while Python shuts down.
        atexit.register(self._thread.join, EXIT_SECONDS)
        self._thread.start()

    def __call__(self, report: dict[str, Any]) -> None:
        if self._thread is None:
            raise ConfigError(f"the {self.name} callback has no run. Call its on_start(trainer) first.")
        self._queue(report)

    def on_end(self, trainer: "Trainer") -> None:
        if self._thread is None:
            return
        self._catch_up(trainer.run_dir)
        with self._changed:
            self._stop_reason = trainer.summary["stop_reason"]
            self._deadline = time.monotonic() + self.close_seconds
            self._changed.notify()
        self._thread.join(self.close_seconds)
        if self._unsent:
            logger.warning(
                "%s has not taken the last %d report(s). They are in %s, and resuming the run sends them.",
                *(self.name, len(self._unsent), PROGRESS),
            )

    def _queue(self, report: dict[str, Any], is_new: bool = True) -> None:
        """Queue a report. An evaluation goes apart, at the step of its weights, which may be an earlier one."""
        numbers = _numbers(report)
        evaluation = {name: numbers.pop(name) for name in list(numbers) if name.startswith("eval/")}
        with self._changed:
            if is_new:
                self._unsent.append(numbers)
                self._queued_steps = report["env_steps"]
            if (steps := evaluation.get("eval/env_steps")) and steps not in self._queued_evaluations:
                self._unsent.append({"env_steps": steps, **evaluation})
                self._queued_evaluations.add(steps)
            self._changed.notify()

    def _catch_up(self, run_dir: Path) -> None:
        """Queue the reports that the tracker missed, and those that came after a stop, which no callback is given."""
        with contextlib.suppress(ConfigError):  # the run itself reports a table that it cannot read
            for row in read_table(run_dir / PROGRESS):
                self._queue(row, is_new=row["env_steps"] > self._queued_steps)

    def _keep_trying(self, run_dir: Path, settings: dict[str, Any]) -> None:
        is_open = False
        failures = 0
        while True:
            try:
                if not is_open:
                    self._run_id = self.open(self._run_id, run_dir, settings)
                    is_open = True
                    self._write_record()
                self._send_until_the_end()
                self.finish(self._stop_reason)
                return
            except Exception as error:
                if not failures and time.monotonic() < self._deadline:
                    logger.warning("%s failed, and training goes on: %s: %s", self.name, type(error).__name__, error)
                if self._has_ended():
                    return
                first, longest = RETRY_SECONDS
                with self._changed:
                    self._changed.wait_for(self._has_ended, min(first * 2 ** min(failures, 10), longest))
                failures += 1

    def _send_until_the_end(self) -> None:
        while time.monotonic() < self._deadline:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._has_ended())
                batch = list(islice(self._unsent, BATCH_SIZE))
            if not batch:
                return
            self.send(batch)
            with self._changed:
                for _ in batch:
                    self._unsent.popleft()
            for numbers in batch:
                if "eval/env_steps" in numbers:
                    self._sent_evaluations.append(numbers["env_steps"])
                else:
                    self._sent_steps = numbers["env_steps"]
            self._write_record()

    def _has_ended(self) -> bool:
        return self._deadline < math.inf

    def _write_record(self) -> None:
        with contextlib.suppress(OSError):  # the run itself reports a full disk
            record = {"id": self._run_id, "env_steps": self._sent_steps, "evaluations": self._sent_evaluations}
            write_atomically(self._record_path, json.dumps(record).encode())


def _read_record(path: Path) -> tuple[str | None, float, list[float]]:
    if not path.exists():
        return None, -1, []
    try:
        record = json.loads(path.read_bytes())
        return str(record["id"]), int(record["env_steps"]), list(record.get("evaluations", []))
    except (OSError, ValueError, LookupError, TypeError):
        logger.warning("%s is damaged, so the tracker begins a new run.", path)
        return None, -1, []


def _numbers(report: dict[str, Any]) -> Numbers:
    return {name: value for name, value in report.items() if isinstance(value, int | float) and math.isfinite(value)}
