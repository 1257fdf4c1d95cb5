"""Progress on the terminal: one live line, or plain lines when the output is not a terminal."""

import contextlib
import ctypes
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from ray_a3c.config import Config

if TYPE_CHECKING:
    from ray_a3c.tune.ranking import Standing

PLAIN_SECONDS = 5.0


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"warning: {record.getMessage()}", file=sys.stderr)  # a live display swaps sys.stderr


@contextlib.contextmanager
def progress_display(config: Config, earlier_seconds: float) -> Iterator[Callable[[dict[str, Any]], None]]:
    """A function that shows a report."""
    speed, next_line = None, 0.0
    columns = SpinnerColumn(), BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
    live = Progress(*columns, console=Console(), refresh_per_second=4, disable=not sys.stdout.isatty())
    task = live.add_task("waiting for the first report", total=config.total_steps)

    def show(report: dict[str, Any]) -> None:
        nonlocal speed, next_line
        if not report:
            return
        speed = report["steps_per_second"] if speed is None else 0.8 * speed + 0.2 * report["steps_per_second"]
        left = max(config.total_steps - report["env_steps"], 0) / max(speed, 1e-3)
        if config.max_seconds is not None:
            left = min(left, max(config.max_seconds - report["seconds"] + earlier_seconds, 0))
        line = (
            f"{report['env_steps']:,} steps  {speed:,.0f} steps/s  return {format_return(report['return_mean'])}  "
            f"{timedelta(seconds=round(min(left, 1e9)))} left"
        )
        if report["bottleneck"] == "learner":
            line += "  (the learner is the limit)"
        live.update(task, completed=report["env_steps"], description=line)
        if live.disable and time.monotonic() >= next_line:
            print(line, flush=True)
            next_line = time.monotonic() + PLAIN_SECONDS

    with contextlib.nullcontext() if live.disable else live:
        yield show


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Envs print, from Python and from compiled code, and that must not mix with a result."""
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


def format_return(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}"


def describe_end(summary: dict[str, Any]) -> str:
    ledger = ", ".join(f"{count:,} {name}" for name, count in summary["ledger"].items())
    return (
        f"Stopped ({summary['stop_reason']}) after {summary['env_steps']:,} steps and {summary['seconds']:,.1f} s, "
        f"with a mean return of {format_return(summary['return_mean'])}.\nGradients: {ledger}."
    )


def describe_standings(standings: list["Standing"]) -> str:
    table = [["rank", "return", "steps", "seeds", *standings[0].settings]]
    for place, standing in enumerate(standings, start=1):
        values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in standing.settings.values()]
        scores = [format_return(standing.return_mean), f"{standing.env_steps:,}", str(len(standing.trials))]
        table.append([str(place), *scores, *values])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in table)
