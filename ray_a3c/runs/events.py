"""TensorBoard events: a copy of progress.csv, which is written anew whenever that rolls back."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ray_a3c.messages import Report
from ray_a3c.runs.tables import column_name


@contextlib.contextmanager
def _torch_hidden() -> Iterator[None]:
    """Keep tensorboardX from importing torch for one type alias, which would cost the driver 1 s and 200 MB."""
    if "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]


with _torch_hidden():
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import RecordWriter


class Events:
    """Writes events on the caller's thread. tensorboardX's own thread would die of a full disk, and block us."""

    def __init__(self, run_dir: Path, earlier: Iterable[Report]) -> None:
        for old in run_dir.glob("events.out.tfevents.*.ray_a3c"):
            old.unlink()
        # A running TensorBoard takes up a file with a later name, and drops the steps that it repeats.
        self._writer = RecordWriter(str(run_dir / f"events.out.tfevents.{time.time():.6f}.ray_a3c"))
        self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        reports = list(earlier)
        for report in reports:
            self._write(report, seconds_ago=reports[-1]["seconds"] - report["seconds"])
        self._writer.flush()

    def add(self, report: Report) -> None:
        self._write(report, seconds_ago=0.0)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _write(self, report: Report, seconds_ago: float) -> None:
        values = [
            Summary.Value(tag=column_name(name), simple_value=value)
            for name, value in report.items()
            if isinstance(value, int | float)
        ]
        event = Event(wall_time=time.time() - seconds_ago, step=report["env_steps"], summary=Summary(value=values))
        self._writer.write(event.SerializeToString())
