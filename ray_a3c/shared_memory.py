"""Memory that the processes of one host share, and that no way of dying can leave behind or locked."""

import contextlib
import fcntl
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from io import FileIO

import numpy as np

FOLDER = "/dev/shm"


class SharedFile(FileIO):
    """A file with no name. Only the same user can open its `path`, and the kernel frees it with its last user."""

    @staticmethod
    def create(size: int) -> "SharedFile":
        with tempfile.TemporaryFile(dir=FOLDER) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # or a full folder would mean SIGBUS later
            return SharedFile(os.dup(file.fileno()), "r+")

    @property
    def path(self) -> str:
        return descriptor_path(self.fileno())

    def array(self) -> np.ndarray:
        return np.frombuffer(mmap.mmap(self.fileno(), 0), np.uint8)

    @contextlib.contextmanager
    def locked(self, exclusive: bool, wait: bool = True) -> Iterator[None]:
        """Hold a record lock, which the kernel releases if its holder dies."""
        fcntl.lockf(self, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.lockf(self, fcntl.LOCK_UN)


def descriptor_path(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def free_bytes() -> int:
    return shutil.disk_usage(FOLDER).free if os.path.isdir(FOLDER) else 0
