"""What this machine offers, found without loading Ray."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
from pathlib import Path

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
ONE_THREAD = dict.fromkeys(_THREAD_VARIABLES, "1")
_MALLOC_OPTIONS = {-1: 64 * 2**20, -3: 32 * 2**20}
"""M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, or glibc would release each gradient's memory and fault it in again."""


def usable_cpus() -> int:
    """The CPUs that affinity and a container's quota leave to this process. Ray would count the host's."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, max(1, quota // period))
    return count


def ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def load_torch() -> None:
    """Prepare an actor's process, and import torch with one compute thread: actors are the parallelism."""
    os.environ.update(ONE_THREAD)
    for option in _MALLOC_OPTIONS.items() if platform.libc_ver()[0] == "glibc" else ():
        ctypes.CDLL(None).mallopt(*option)
    gc.disable()  # the import makes many objects and no garbage, so collecting would only slow it
    try:
        import torch
    finally:
        gc.freeze()
        gc.enable()
    torch.set_num_threads(1)
