"""The column of progress.csv by which runs are judged."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_a3c.errors import ConfigError, did_you_mean
from ray_a3c.runs.tables import PROGRESS, last_row, read_table

RETURN_MEAN = "return_mean"
ELO = "elo"


@dataclass(frozen=True)
class Metric:
    column: str = RETURN_MEAN
    sign: int = 1
    """-1 where lower is better."""

    @staticmethod
    def parse(text: str) -> "Metric":
        """Read a column's name, which has a leading `-` if lower is better."""
        return Metric(text.removeprefix("-"), -1 if text.startswith("-") else 1)

    def __str__(self) -> str:
        return self.column if self.sign > 0 else f"-{self.column}"

    def rows(self, run_dir: Path) -> Iterator[dict[str, Any]]:
        """The reports that have a value in this column."""
        for row in read_table(run_dir / PROGRESS):
            if self.column not in row:  # a spreadsheet may have changed the header's case
                row[self.column] = next((row[name] for name in row if name.lower() == self.column.lower()), None)
            if isinstance(value := row[self.column], str):
                raise ConfigError(f"in {run_dir / PROGRESS}, a {self.column} is not a number: {value[:100]!r}.")
            if value is not None:
                yield row

    def last(self, run_dir: Path) -> float | None:
        values = [row[self.column] for row in self.rows(run_dir)]
        return values[-1] if values else None

    def missing(self, run_dir: Path) -> str:
        """The message for a run that has no value in this column."""
        columns = last_row(run_dir / PROGRESS)
        if self.column == RETURN_MEAN:
            return f"{run_dir} has no finished episode."
        hint = "" if self.column in columns else did_you_mean(self.column, columns)
        return f"no report of {run_dir} has a value for '{self.column}'.{hint}"


def default_metric(runs: Iterable[Mapping[str, Any]]) -> Metric:
    """Held-out evaluation's own metric, if these settings all evaluate and agree on it. Otherwise the return."""
    names = {(run.get("eval_metric") or "eval/return_mean") if run.get("eval_steps") else RETURN_MEAN for run in runs}
    return Metric.parse(names.pop()) if len(names) == 1 else Metric()


def with_ratings(metric: Metric, run_dirs: Iterable[Path]) -> Metric:
    """Replace the return by `elo` if all these runs are rated, as in self-play the return says nothing of skill."""
    rated = metric.column == RETURN_MEAN and all(last_row(path / PROGRESS).get(ELO) is not None for path in run_dirs)
    return Metric(ELO) if rated else metric


def format_return(value: float | None) -> str:
    """Format a return with two decimals, unless they would hide a small one or spell out a huge one."""
    if value is None:
        return "-"
    return f"{value:,.2f}" if value == 0 or 0.1 <= abs(value) < 1e12 else f"{value:.3g}"
