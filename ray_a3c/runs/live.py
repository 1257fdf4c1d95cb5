"""The runs that this process is training, so that a reader of their folders gets current weights."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_savers: dict[tuple[int, Path], Callable[[], None]] = {}


@contextlib.contextmanager
def saved_on_demand(run_dir: Path, save: Callable[[], None]) -> Iterator[None]:
    key = _key(run_dir)
    _savers[key] = save
    try:
        yield
    finally:
        _savers.pop(key, None)


def bring_up_to_date(run_dir: Path) -> None:
    if save := _savers.get(_key(run_dir)):
        save()


def _key(run_dir: Path) -> tuple[int, Path]:
    return os.getpid(), run_dir.resolve()  # a forked child inherits the table, but not the run
