"""Every private name of Ray that the package uses. If one is missing, its nicety is lost and the run is not."""

import contextlib
import pkgutil
from collections.abc import Iterator
from typing import Any

HEAD_RESOURCE = "node:__internal_head__"


def quiet_start() -> contextlib.AbstractContextManager[None]:
    """Ray reads these variables once, on import. Its listener would print faults that we report ourselves."""
    return _replaced(
        {
            "ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
            "ray._private.ray_constants:RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
            "ray._private.worker:listen_error_messages": _nothing,
        }
    )


def on_loopback() -> contextlib.AbstractContextManager[None]:
    return _replaced({"ray._private.ray_constants:ENABLE_RAY_CLUSTER": False})


def without_idle_servers() -> contextlib.AbstractContextManager[None]:
    """`ray.init` has no setting against three processes that a private Ray never uses, of a second of CPU each.

    They are the autoscaler, the reader of workers' logs, and the dashboard's server, which starts even with no
    dashboard, only to ask cloud metadata addresses where it runs.
    """
    methods = ("start_monitor", "start_log_monitor", "start_api_server")
    return _replaced({f"ray._private.node:Node.{method}": _nothing for method in methods})


def auto_address() -> str | None:
    """The HOST:PORT that the address `auto` stands for."""
    return _find("ray._private.services:get_ray_address_from_environment")("auto", None)


def free_resources_by_node() -> dict[str, dict[str, float]] | None:
    return _find("ray._private.state:available_resources_per_node")()


def put_shared(key: str, value: str) -> None:
    """Store a value that every process of the cluster can read."""
    _find("ray.experimental.internal_kv:_internal_kv_put")(key, value, overwrite=True)


def get_shared(key: str) -> bytes | None:
    return _find("ray.experimental.internal_kv:_internal_kv_get")(key)


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _find(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return _nothing


@contextlib.contextmanager
def _replaced(values: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as originals:
        for path, value in values.items():
            if (original := _find(path)) is not _nothing:
                owner, _, name = path.replace(":", ".").rpartition(".")
                originals.callback(setattr, _find(owner), name, original)
                setattr(_find(owner), name, value)
        yield
