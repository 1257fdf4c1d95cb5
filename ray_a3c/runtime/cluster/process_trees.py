"""Killing a process with all that it started, which is found by process group or by a mark in its environment.

Run as a script, this is the reaper: it waits for its input to close, and then kills what bears the mark. Ray's own
agents outlive a driver that got SIGKILL, and so would the children of envs.
"""

import contextlib
import os
import subprocess
import sys
import uuid
from collections.abc import Collection, Iterator

import psutil


def new_mark() -> str:
    """Name a new environment variable. Descendants inherit it, even those that leave their process group."""
    return f"RAY_A3C_{uuid.uuid4().hex}"


def kill_trees(marks: Collection[str], groups: Collection[int] = ()) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) in groups or process.environ().keys() & marks:
                process.kill()


@contextlib.contextmanager
def reaper() -> Iterator[dict[str, str]]:
    """Yields environment variables. A process that has them ends with this block, or with this process."""
    mark = new_mark()
    command = [sys.executable, "-P", __file__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
        try:
            yield {mark: "1", "SPT_NOENV": "1"}  # or Ray's process titles would overwrite the mark
        finally:
            child.communicate(b"\n")


if __name__ == "__main__":
    sys.stdin.readline()
    kill_trees([sys.argv[1]])
