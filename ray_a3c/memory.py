"""How much memory there is, for the limits that refuse what cannot fit."""

import contextlib
import resource
from pathlib import Path

import psutil


def usable_memory() -> int:
    """The machine's bytes, or those that a container or `ulimit -v` leaves to this process."""
    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)
