"""The private functions and constants of Ray that the package calls or replaces. One that is missing raises."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from ray._private import services, state
from ray.experimental import internal_kv

HEAD_RESOURCE = "node:__internal_head__"
auto_address = functools.partial(services.get_ray_address_from_environment, "auto", None)
"""The HOST:PORT that the address `auto` stands for."""
free_resources_by_node = state.available_resources_per_node
put_shared = functools.partial(internal_kv._internal_kv_put, overwrite=True)
"""Stores a value that every process of the cluster can read with `get_shared`."""
get_shared = internal_kv._internal_kv_get


@contextlib.contextmanager
def quiet_start() -> Iterator[None]:
    """Turn off what Ray reads from variables only on import, and its printing of faults that we report ourselves."""
    with (
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        patch("ray._private.worker.listen_error_messages", _nothing),
    ):
        yield


def on_loopback() -> contextlib.AbstractContextManager[Any]:
    return patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


def without_idle_servers() -> contextlib.AbstractContextManager[Any]:
    """Keep `ray.init` from starting three processes that a private Ray never uses, of a second of CPU each.

    They are the autoscaler, the reader of workers' logs, and the dashboard's server, which starts even with no
    dashboard, only to ask cloud metadata addresses where it runs.
    """
    node = "ray._private.node.Node"
    return patch.multiple(node, start_monitor=_nothing, start_log_monitor=_nothing, start_api_server=_nothing)


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass
