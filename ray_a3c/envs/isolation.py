"""Process-wide state that must not pass between an env and the code around it."""

import contextlib
import contextvars
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
TorchState = tuple[bool, Any, int]


class Isolation:
    """Runs env code with its own grad mode, default dtype, thread count and numpy error handling.

    The env starts with autograd on, as in a plain script, and keeps what it sets from one call to the next.
    """

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._setters: tuple[Any, ...] = torch.set_grad_enabled, torch.set_default_dtype, torch.set_num_threads
        self._context = contextvars.copy_context()  # numpy keeps its error handling in a context variable
        self._envs_state: TorchState = (True, *self._read()[1:])

    def run(self, function: Callable[..., T], *args: Any) -> T:
        callers_state = self._read()
        if callers_state != self._envs_state:
            self._write(self._envs_state, callers_state)
        try:
            return self._context.run(function, *args)
        finally:
            self._envs_state = self._read()
            if callers_state != self._envs_state:
                self._write(callers_state, self._envs_state)

    def _read(self) -> TorchState:
        torch = self._torch
        return torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()

    def _write(self, state: TorchState, current: TorchState) -> None:
        for setter, value, old in zip(self._setters, state, current, strict=True):
            if value != old:
                setter(value)


@contextlib.contextmanager
def global_generators(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators for a block, and then give the caller's states back."""
    import torch

    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        # Equal seeds would give Python's and numpy's Mersenne Twisters related streams.
        seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
        random.seed(seeds[0])
        np.random.seed(seeds[1])
        torch.default_generator.manual_seed(seeds[2])
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
