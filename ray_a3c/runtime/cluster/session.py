"""The connection to Ray: the user's own if there is one, else a cluster's, else a private one."""

import contextlib
import logging
import os
import socket
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import ray

from ray_a3c.errors import ConfigError
from ray_a3c.runtime.cluster import ray_private
from ray_a3c.runtime.cluster.machine import ONE_THREAD, usable_cpus
from ray_a3c.runtime.cluster.process_trees import reaper
from ray_a3c.runtime.signals import handlers_kept, hangups_blocked

LOG_BYTES = 5_000_000
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_PRIVATE = {
    **ONE_THREAD,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback
    "RAY_ROTATION_MAX_BYTES": str(LOG_BYTES),
    "RAY_ROTATION_BACKUP_COUNT": "1",
}
_NOT_SHIPPED = ["/runs/", "/searches/", ".git/", ".venv/", "venv/", "__pycache__/", "checkpoints/step-*"]

_lock = threading.Lock()
_shared = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Connect to Ray. Runs in one process share a session, which ends with the last. The user's own Ray stays."""
    global _users
    with _lock:
        if not ray.is_initialized():
            _shared.enter_context(_joined(address) if address else _private())
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()


@contextlib.contextmanager
def _private() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(ray_private.on_loopback())
        marks = stack.enter_context(reaper())
        with environment(_PRIVATE | marks), ray_private.without_idle_servers(), hangups_blocked():
            try:
                stack.enter_context(_started(address="local", num_cpus=usable_cpus(), include_dashboard=False))
            except (OSError, RuntimeError) as error:
                if not (getattr(error, "filename", None) or os.path.expanduser("~/.ray") in str(error)):
                    raise
                raise ConfigError(
                    f"Ray cannot write its files ({error}). It keeps a token under HOME, and its logs "
                    "under RAY_TMPDIR. Set them to folders that you can write to, or use --workers 0."
                ) from None
        yield


@contextlib.contextmanager
def _joined(address: str) -> Iterator[None]:
    _require_reachable(address)
    with contextlib.ExitStack() as stack:
        # A job that Ray's job server started has been given its folder already.
        shipped = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        folder = {} if shipped else {"working_dir": os.getcwd(), "excludes": _NOT_SHIPPED}
        try:
            stack.enter_context(_started(address=address, runtime_env=folder))
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise ConfigError(f"cannot join the Ray cluster at '{address}': {error}") from None
        yield


@contextlib.contextmanager
def _started(**options: Any) -> Iterator[None]:
    try:
        with handlers_kept(), environment(_QUIET), ray_private.quiet_start(), warnings.catch_warnings(action="ignore"):
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
        yield
    finally:
        with handlers_kept():
            ray.shutdown()


@contextlib.contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Set variables for the processes that Ray starts. Those that Ray sets meanwhile must stay."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _require_reachable(address: str) -> None:
    """Refuse an address at which nothing listens. Ray itself would retry for many minutes."""
    if "://" in address:
        raise ConfigError(f"address should be 'auto' or the head's HOST:PORT, not '{address}'.")
    try:
        if found := ray_private.auto_address() if address == "auto" else address:
            host, _, port = found.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigError(
            f"no Ray cluster answers at '{address}' ({error}). Give the head's HOST:PORT, or 'auto' on one "
            "of its nodes, or leave address out to run on this machine."
        ) from None
