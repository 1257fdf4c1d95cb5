"""The runs that this process is training, so that a reader of their folders gets current weights."""

import os
from collections.abc import Callable
from pathlib import Path

savers: dict[tuple[int, Path], Callable[[], None]] = {}
"""By `run_key`, what saves a checkpoint."""


def run_key(run_dir: Path) -> tuple[int, Path]:
    return os.getpid(), run_dir.resolve()  # a forked child inherits the table, but not the run
