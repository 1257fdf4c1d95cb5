"""An actor's process: where it finds the user's files, which node it is on, and how it is ended from any node."""

import contextlib
import os
import socket
import sys
import time
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_a3c.runtime.cluster.process_trees import kill_trees, new_mark

_RAY_KILL_SECONDS = 0.5
"""The head start that `ray.kill` gets. Ray would report any other death to the user as an accident."""


@dataclass(frozen=True)
class DriverPaths:
    """Where the driver finds the user's modules and data."""

    node_id: str
    folder: str
    module_paths: list[str]

    @staticmethod
    def here() -> "DriverPaths":
        return DriverPaths(this_node(), os.getcwd(), [os.path.abspath(path) for path in sys.path])

    def enter(self) -> None:
        """Take on the driver's module paths, and on its node its folder. Other nodes keep the copy that Ray shipped."""
        sys.path += [path for path in self.module_paths if path not in sys.path]
        if this_node() == self.node_id:
            os.chdir(self.folder)


@dataclass(frozen=True)
class Process:
    node_id: str
    pid: int
    mark: str


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def on_node(node_id: str, soft: bool = False) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=soft)}


def mark_this_process() -> Process:
    process = Process(this_node(), os.getpid(), new_mark())
    os.environ[process.mark] = "1"
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    return process


def kill_anywhere(processes: list[Process]) -> None:
    """Kill processes with their children, on any node. `ray.kill` needs them to answer, and leaves the children."""
    for node_id in {process.node_id for process in processes}:
        there = [process for process in processes if process.node_id == node_id]
        if node_id == this_node():
            _kill_here(there)
        elif node_is_alive(node_id):
            ray.wait([ray.remote(_kill_here).options(num_cpus=0, **on_node(node_id)).remote(there)], timeout=5)


def node_is_alive(node_id: str) -> bool:
    """Whether the node takes a connection. Ray declares a node dead only many seconds after its actors."""
    for node in ray.nodes():
        if node["NodeID"] == node_id and node["Alive"]:
            with contextlib.suppress(OSError):
                socket.create_connection((node["NodeManagerAddress"], node["NodeManagerPort"]), timeout=2).close()
                return True
    return False


def _kill_here(processes: list[Process]) -> None:
    deadline = time.monotonic() + _RAY_KILL_SECONDS
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.01)
    kill_trees({process.mark for process in processes}, {process.pid for process in processes})


def _is_running(process: Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE
    return False
