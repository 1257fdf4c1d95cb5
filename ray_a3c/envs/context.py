"""What an env's constructor may ask about its place in the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class EnvContext:
    """What `env_context` returns."""

    run_dir: Path | None = None
    role: Literal["train", "evaluate", "standalone"] = "standalone"
    index: int = 0
    """Unique among a run's training envs, and the same when an env is rebuilt."""
    worker: int = 0
    seed: int = 0
    """For a simulator that takes its seed when it is built. It is new at each rebuild."""


_current: ContextVar[EnvContext] = ContextVar("env_context")


def env_context() -> EnvContext:
    """The context of the env that is being built. Outside a run, its role is "standalone"."""
    return _current.get(EnvContext())


@contextmanager
def building(context: EnvContext) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)
