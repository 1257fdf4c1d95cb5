"""Turning Ctrl-C, SIGTERM and SIGHUP into an orderly stop, and leaving the program's own handlers as they were."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """The one handler of these signals. Within `deferred`, a first signal is only noted. Any other raises at once."""

    def __init__(self, on_first: Callable[[int], None] = lambda number: None) -> None:
        """`on_first` is called with the first signal, to begin the orderly stop."""
        self.received: int | None = None
        self._on_first = on_first
        self._previous: dict[int, Any] = {}
        self._deferring = self._undelivered = False

    def install(self) -> None:
        if _on_main_thread() and not self._previous:
            for number in SIGNALS:
                handler = signal.getsignal(number)  # None is one that Python could not put back
                # Under nohup, and in a program that handles it, SIGHUP does not mean the end.
                if handler is not None and (number != signal.SIGHUP or handler == signal.SIG_DFL):
                    self._previous[number] = signal.signal(number, self._handle)

    def uninstall(self) -> None:
        if _on_main_thread():
            while self._previous:
                signal.signal(*self._previous.popitem())

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Put a first signal off until the end of the block, where the program's own handler gets it."""
        if self._deferring:
            yield
            return
        installed_here = not self._previous
        self.install()
        handlers, self._deferring = dict(self._previous), True
        try:
            yield
        finally:
            self._deferring = False
            if installed_here:
                self.uninstall()
        if self.received is not None and self._undelivered:
            self._undelivered = False
            _deliver(self.received, handlers[self.received], None)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            _forget_lost_terminal()
            if self.received is not None:
                return  # a closing terminal and its shell each send one
        if self.received is not None:
            raise exception_for(number)
        self.received, self._undelivered = number, self._deferring
        self._on_first(number)
        if not self._deferring:
            _deliver(number, self._previous[number], frame)


@contextlib.contextmanager
def handlers_kept() -> Iterator[None]:
    """Put the signal handlers back after the block. Ray replaces them when it starts, and resets them when it stops."""
    handlers = {number: signal.getsignal(number) for number in SIGNALS} if _on_main_thread() else {}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


@contextlib.contextmanager
def hangups_blocked() -> Iterator[None]:
    """Block SIGHUP. Processes that start meanwhile inherit that, and so outlive a SIGHUP to the whole group."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _forget_lost_terminal() -> None:
    """Send output to nowhere if the terminal is gone, or a print would raise in the middle of saving."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), descriptor)


def _deliver(number: int, handler: Any, frame: FrameType | None) -> None:
    if not callable(handler):
        raise exception_for(number)
    handler(number, frame)


def exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
