"""The user's callbacks: loading them, and calling their hooks."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ray_a3c.config.import_paths import NO_PATH, load_callable
from ray_a3c.errors import ConfigError, logger
from ray_a3c.messages import Report

Callback = Callable[[Report], Any]


class Callbacks:
    def __init__(self, targets: Iterable[str | Callable[..., Any]]) -> None:
        self._loaded: list[Any] = []
        self._started: list[Any] = []
        for target in targets:
            if isinstance(target, str) and target.startswith(NO_PATH):
                name = target.removeprefix(NO_PATH).strip()
                logger.warning("the callback '%s' has no import path, so it runs only if it is passed again", name)
            else:
                self._loaded.append(_load(target))

    def start(self, trainer: object) -> None:
        for callback in self._loaded:
            if hasattr(callback, "on_start"):
                callback.on_start(trainer)
            self._started.append(callback)

    def report(self, report: Report) -> bool:
        """Give each callback its own copy of the report. Returns whether any asks to stop."""
        answers = [callback(dict(report)) for callback in list(self._started) if callable(callback)]
        return any(answer is True or answer is np.True_ for answer in answers)

    def end(self, trainer: object) -> None:
        """End each callback that was started, once, and even if another's `on_end` raises."""
        started, self._started = self._started, []
        with contextlib.ExitStack() as hooks:
            for callback in reversed(started):
                if hasattr(callback, "on_end"):
                    hooks.callback(callback.on_end, trainer)


def _load(target: Any) -> Any:
    callback = load_callable(target, "callbacks") if isinstance(target, str) else target
    if inspect.isclass(callback):
        try:
            inspect.signature(callback).bind()
        except TypeError as error:
            raise ConfigError(f"callbacks: {callback.__name__} is built with no arguments, but is {error}.") from None
        callback = callback()
    if not (callable(callback) or hasattr(callback, "on_start") or hasattr(callback, "on_end")):
        raise ConfigError(f"callbacks: a {type(callback).__name__} cannot be called, and has no on_start or on_end.")
    return callback
