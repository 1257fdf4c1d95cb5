"""Naming, recognising and locking a run folder."""

import contextlib
import fcntl
import os
import re
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from ray_a3c.config import Config
from ray_a3c.config.import_paths import import_path
from ray_a3c.errors import ConfigError
from ray_a3c.runs.files import PARTIAL

CONFIG = "config.yaml"
SUMMARY = "summary.json"
LOCK = ".lock"
RunDir = str | os.PathLike[str]
savers: dict[tuple[int, Path], Callable[[], None]] = {}
"""By `run_key`, what saves a run that this process is training, so that a reader gets current weights."""
recent_configs: deque[tuple[tuple[int, Path], Config]] = deque(maxlen=8)
"""The last runs of this process, by `run_key`. They hold the envs and arguments that a run folder cannot name."""


def run_path(run_dir: RunDir) -> Path:
    return Path(os.path.expanduser(run_dir)).absolute()


def run_key(run_dir: Path) -> tuple[int, Path]:
    return os.getpid(), run_dir.resolve()  # a forked child inherits the table, but not the run


def holds_run(path: Path) -> bool:
    return os.path.isfile(path / CONFIG) and any(os.path.exists(path / name) for name in (LOCK, "checkpoints"))


def new_run_path(config: Config) -> Path:
    name = re.sub(r"[^\w.-]+", "-", import_path(config.env).split()[-1]).strip("-.")[-60:]
    return run_path(f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")


def require_unused(path: Path) -> None:
    if holds_run(path):
        raise ConfigError(f"{path} already holds a run. Pass --resume to continue it, or choose another run_dir.")
    require_empty(path, "run_dir")


def require_empty(path: Path, setting: str) -> None:
    """Refuse a folder that holds anything but the leftovers of a run that was killed before it began."""
    if os.path.lexists(path) and not (os.path.isdir(path) and set(os.listdir(path)) <= {LOCK, CONFIG + PARTIAL}):
        raise ConfigError(f"{path} exists and is not an empty folder. Choose another {setting}.")


class RunFolder:
    """A folder that this process alone may write to. The system drops the lock if the process dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._created = [folder for folder in (path, *path.parents) if not os.path.exists(folder)]
        self._had_lock_file = os.path.exists(path / LOCK)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = open(path / LOCK, "ab")  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"cannot write to {path}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise ConfigError(f"{path} is locked: another run is using it.") from None
        except OSError:
            pass  # some cluster file systems have no locks

    def release(self) -> None:
        """Unlock. If no run began here, leave no trace."""
        if self._lock.closed:
            return
        if set(os.listdir(self.path) if self.path.is_dir() else ()) <= {LOCK}:
            with contextlib.suppress(OSError):
                if not self._had_lock_file:
                    (self.path / LOCK).unlink()
                for folder in self._created:
                    folder.rmdir()
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # a forked child of an env may hold the file open
        self._lock.close()
