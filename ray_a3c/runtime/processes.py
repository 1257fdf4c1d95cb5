"""An actor's process: making it feel at home, and finding what it leaves behind."""

import contextlib
import os
import signal
import socket
import sys
import time
import uuid
from dataclasses import dataclass

import psutil
import ray

from ray_a3c.runtime.reaper import kill_tagged

_TAG = "RAY_A3C_PROCESS"
_RAY_KILL_SECONDS = 0.5
"""The head start that `ray.kill` gets. Ray would report any other death to the user as an accident."""


@dataclass(frozen=True)
class Home:
    """Where the driver finds the user's modules and data."""

    node_id: str
    folder: str
    module_paths: list[str]

    @staticmethod
    def here() -> "Home":
        return Home(this_node(), os.getcwd(), [os.path.abspath(path) for path in sys.path])

    def enter(self) -> None:
        """On other nodes, the current folder stays the copy that Ray shipped."""
        sys.path += [path for path in self.module_paths if path not in sys.path]
        if this_node() == self.node_id:
            os.chdir(self.folder)


@dataclass(frozen=True)
class Process:
    node_id: str
    pid: int
    tag: str
    """In the environment of all its descendants, even those that leave its process group."""


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def settle(home: Home) -> Process:
    home.enter()
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    os.environ[_TAG] = uuid.uuid4().hex
    return Process(this_node(), os.getpid(), os.environ[_TAG])


def kill_trees(processes: list[Process]) -> None:
    """Kill processes of this node and all that they started. `ray.kill` needs the process to answer."""
    deadline = time.monotonic() + _RAY_KILL_SECONDS
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in processes:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    kill_tagged(_TAG, {process.tag for process in processes})


def _is_running(process: Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill_anywhere(processes: list[Process]) -> None:
    for node_id in {process.node_id for process in processes}:
        there = [process for process in processes if process.node_id == node_id]
        if node_id == this_node():
            kill_trees(there)
        elif node_is_alive(node_id):
            place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node_id, soft=False)
            ray.wait(
                [ray.remote(kill_trees).options(num_cpus=0, scheduling_strategy=place).remote(there)],
                timeout=5,
            )


def node_is_alive(node_id: str) -> bool:
    """Ray declares a node dead many seconds after its actors are, so the node itself is asked too."""
    for node in ray.nodes():
        if node["NodeID"] == node_id and node["Alive"]:
            with contextlib.suppress(OSError):
                socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), timeout=2).close()
                return True
    return False
