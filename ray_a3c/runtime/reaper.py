"""Finding processes by a tag in their environment, and ending a private Ray whose driver was killed.

Run as a script, it waits for its input to close and then kills what bears the tag. Ray's own agents
outlive a driver that got SIGKILL, and so would the children of envs.
"""

import contextlib
import subprocess
import sys
import uuid
from collections.abc import Iterator

import psutil

_TAG = "RAY_A3C_SESSION"


def kill_tagged(variable: str, tags: set[str]) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(variable) in tags:
                process.kill()


@contextlib.contextmanager
def reaper() -> Iterator[dict[str, str]]:
    """Gives environment variables. A process that has them ends with this block, or with this process."""
    tag = uuid.uuid4().hex
    with subprocess.Popen(
        [sys.executable, "-P", __file__, tag], stdin=subprocess.PIPE, start_new_session=True
    ) as child:
        try:
            yield {_TAG: tag, "SPT_NOENV": "1"}  # or Ray's process titles would overwrite the tag
        finally:
            child.communicate(b"\n")


if __name__ == "__main__":
    sys.stdin.readline()
    kill_tagged(_TAG, {sys.argv[1]})
