"""Which report stands for each run, so that runs are compared after equal training."""

import math
from pathlib import Path

from ray_a3c.analysis.plots import AXES
from ray_a3c.errors import ConfigError
from ray_a3c.messages import Report
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.scores import Metric
from ray_a3c.runs.settings import read_summary, saved_settings

TOLERANCE = 0.9
"""Runs count as equally long if the shorter has this share of the other."""


def scored_reports(paths: list[Path], metric: Metric, x: str, checkpoint: str | None) -> dict[Path, Report]:
    if x not in AXES:
        raise ConfigError(f"x should be {', '.join(AXES)}, not {x!r}.")
    if checkpoint not in ("last", "best", None):
        raise ConfigError(f"checkpoint should be 'last' or 'best', not {checkpoint!r}.")
    axis = "seconds" if x == "seconds" else "env_steps"
    rows = {path: list(metric.rows(path)) for path in paths}
    for path in (path for path in paths if not rows[path]):
        raise ConfigError(metric.missing(path))
    by_best = checkpoint == "best" or (checkpoint is None and metric.column.startswith("eval/"))
    # A run that its evaluations stopped has handed over all that it ever would.
    cut = [path for path in paths if not (by_best and read_summary(path).get("stop_reason") == "eval_patience")]
    budgets = {path: saved_settings(path)["total_steps"] if axis == "env_steps" else math.inf for path in paths}

    def progress(path: Path, row: Report) -> float:
        return min(row[axis], budgets[path])  # the last rollouts end a little past the budget

    end = min((progress(path, rows[path][-1]) for path in cut), default=math.inf)
    reports = {}
    for path, own in rows.items():
        within = [row for row in own if progress(path, row) * TOLERANCE <= end]
        report = _best(path, within, metric, insists=checkpoint == "best") if by_best else None
        report = report or (own[-1] if len(within) == len(own) else min(own, key=lambda row: abs(row[axis] - end)))
        if not by_best and not math.isclose(progress(path, report), end, rel_tol=1 - TOLERANCE):
            raise ConfigError(
                f"the shortest run ends at {axis} {end:,.0f}, and {path} has no report near there. Leave the short "
                "runs out, or resume them."
            )
        if not math.isfinite(report[metric.column]):
            raise ConfigError(f"the last {metric.column} of {path} is not finite. Leave that run out.")
        reports[path] = report
    return reports


def _best(run_dir: Path, rows: list[Report], metric: Metric, insists: bool) -> Report | None:
    """The report of the best policy, or if that came after these `rows`, of the one that was best until then."""
    checkpoints, settings = Checkpoints(run_dir), saved_settings(run_dir)
    last = checkpoints.last() if checkpoints.paths() else None
    scores = last and last.held_out
    if not insists and last and not (scores and scores.chose_best):
        return None
    steps = checkpoints.load("best").policy.env_steps
    ranking = Metric.parse(settings["eval_metric"]) if settings["eval_steps"] else Metric()
    for row in rows:
        if row["env_steps"] == steps:  # a resume may have scored it anew
            return row | ({ranking.column: scores.best_score} if scores and scores.chose_best else {})
    ranked = [row for row in rows if row.get(ranking.column) is not None]
    return max(ranked, key=lambda row: ranking.sign * row[ranking.column], default=None)
