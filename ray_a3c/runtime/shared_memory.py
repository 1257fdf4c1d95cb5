"""Memory that the processes of one host share, and that no way of dying can leave behind or locked."""

import contextlib
import fcntl
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from ray_a3c.errors import ConfigError

FOLDER = "/dev/shm"


class SharedMemory:
    """A file with no name, reached through its owner's descriptor. The kernel frees it with its last user."""

    def __init__(self, file: IO[bytes], use_lock: bool) -> None:
        self._file, self._use_lock = file, use_lock
        self.path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        self.bytes = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)

    @staticmethod
    def create(contents: np.ndarray) -> "SharedMemory":
        try:
            file = tempfile.TemporaryFile(dir=FOLDER)  # noqa: SIM115
            os.posix_fallocate(file.fileno(), 0, contents.nbytes)  # or a full folder would mean SIGBUS later
        except OSError as error:
            free = shutil.disk_usage(FOLDER).free if os.path.isdir(FOLDER) else 0
            raise ConfigError(
                f"hogwild needs {contents.nbytes / 1e6:.1f} MB in {FOLDER}, which has {free / 1e6:.1f} MB free "
                f"({error.strerror}). Enlarge it (in Docker, --shm-size), or use --mode a3c."
            ) from None
        memory = SharedMemory(file, use_lock=False)
        memory.bytes[:] = contents
        return memory

    @staticmethod
    @contextlib.contextmanager
    def open(path: str, use_lock: bool) -> Iterator["SharedMemory"]:
        with open(path, "r+b") as file:
            yield SharedMemory(file, use_lock)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """A record lock, if one is in use. The kernel releases it when its holder dies."""
        if not self._use_lock:
            yield
            return
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
