"""Progress on the terminal: one live line, or plain lines when the output is not a terminal."""

import contextlib
import ctypes
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, TextIO

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.text import Text

from ray_a3c.config import Config
from ray_a3c.errors import printable
from ray_a3c.runs.scores import format_return

PLAIN_SECONDS = 5.0
Show = Callable[[dict[str, Any]], None]
_stderr = Console(stderr=True, soft_wrap=True)


def say(text: str, file: TextIO | None = None) -> None:
    """Print text that may hold the words of an env or a file."""
    print(printable(text), file=file, flush=True)


class WarningHandler(RichHandler):
    def __init__(self) -> None:
        super().__init__(console=_stderr)

    def render(self, *, record: logging.LogRecord, **_: Any) -> Text:
        """Render a plain line. Rich's own layout is a table, which would wrap a path that the user has to copy."""
        return Text(f"warning: {record.getMessage()}")


@contextlib.contextmanager
def progress_display(config: Config, earlier_seconds: float) -> Iterator[Show]:
    """Show progress during the block. The function that this yields takes each report."""
    if not sys.stdout.isatty():
        yield progress_lines(config, earlier_seconds, say)
        return
    columns = SpinnerColumn(), BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
    # On one terminal, warnings and the live line share a console, so that neither overwrites the other.
    shared = sys.stderr.isatty()
    live = Progress(*columns, console=_stderr if shared else Console(), refresh_per_second=4, redirect_stderr=shared)
    task = live.add_task("waiting for the first report", total=config.total_steps)
    describe = _describer(config, earlier_seconds)

    def show(report: dict[str, Any]) -> None:
        if report:
            live.update(task, completed=report["env_steps"], description=describe(report))

    with live:
        yield show


def progress_lines(config: Config, earlier_seconds: float, say: Callable[[str], None]) -> Show:
    """Make a function that takes every report, and passes a line to `say` every few seconds."""
    describe = _describer(config, earlier_seconds)
    next_line = 0.0

    def show(report: dict[str, Any]) -> None:
        nonlocal next_line
        if report and (line := describe(report)) and time.monotonic() >= next_line:
            say(line)
            next_line = time.monotonic() + PLAIN_SECONDS

    return show


def _describer(config: Config, earlier_seconds: float) -> Callable[[dict[str, Any]], str]:
    speed = None

    def describe(report: dict[str, Any]) -> str:
        nonlocal speed
        speed = report["steps_per_second"] if speed is None else 0.8 * speed + 0.2 * report["steps_per_second"]
        left = max(config.total_steps - report["env_steps"], 0) / max(speed, 1e-3)
        if config.max_seconds is not None:
            left = min(left, max(config.max_seconds - report["seconds"] + earlier_seconds, 0))
        score = f"return {format_return(report['return_mean'])}"
        score = score if report.get("elo") is None else f"elo {report['elo']:.0f}"
        line = (
            f"{report['env_steps']:,} steps  {speed:,.0f} steps/s  {score}  "
            f"{timedelta(seconds=round(min(left, 1e9)))} left"
        )
        return line + "  (the learner is the limit)" * (report["bottleneck"] == "learner")

    return describe


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Send what envs print, from Python or compiled code, to stderr, so that it does not mix with a result."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def describe_end(summary: dict[str, Any]) -> str:
    ledger = ", ".join(f"{count:,} {name}" for name, count in summary["ledger"].items())
    score = f"a mean return of {format_return(summary['return_mean'])}"
    score = f"an Elo rating of {summary['elo']:.0f}" if "elo" in summary else score
    return (
        f"Stopped ({summary['stop_reason']}) after {summary['env_steps']:,} steps and {summary['seconds']:,.1f} s, "
        f"with {score}.\nGradients: {ledger}."
    )
