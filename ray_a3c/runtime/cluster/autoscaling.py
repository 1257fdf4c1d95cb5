"""How far an autoscaler may grow the cluster. Ray has no call for that, so this reads the autoscaler's file."""

import contextlib
import os
from collections import Counter
from typing import Any

import psutil
import ray
import yaml

_UNKNOWN = 10**6


def autoscaler_limits(nodes_alive: int) -> dict[str, float]:
    """The most CPUs and GPUs that the cluster can have. Empty if no autoscaler of it runs on this host."""
    config = _autoscaler_config()
    types = config.get("available_node_types", {})
    if config.get("provider", {}).get("type") == "local":
        # Nobody knows the size of the user's own machines until they have joined.
        return dict.fromkeys(("CPU", "GPU"), _UNKNOWN) if nodes_alive <= config["max_workers"] else {}
    limits: Counter[str] = Counter()
    for name, node_type in types.items():
        most = min(node_type.get("max_workers", _UNKNOWN), config.get("max_workers", _UNKNOWN))
        count = most + (name == config.get("head_node_type"))
        limits.update({key: count * node_type.get("resources", {}).get(key, 0) for key in ("CPU", "GPU")})
    return dict(limits)


def _autoscaler_config() -> dict[str, Any]:
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if "--autoscaling-config" in flags and flags.get("--gcs-address", "").endswith(f":{port}"):
            with contextlib.suppress(OSError), open(os.path.expanduser(flags["--autoscaling-config"])) as file:
                return yaml.safe_load(file)
    return {}
