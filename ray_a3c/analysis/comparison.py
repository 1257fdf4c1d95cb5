"""Whether one set of settings is better than another, judged over seeds."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.analysis.groups import RunDirs, RunGroup, group_runs
from ray_a3c.analysis.intervals import chance_of_improvement, interquartile_mean, margin
from ray_a3c.analysis.plots import bootstrap_band, curves, draw
from ray_a3c.errors import ConfigError, logger
from ray_a3c.runs.folder import RunDir
from ray_a3c.runs.scores import Metric, default_metric, with_ratings
from ray_a3c.runs.settings import saved_settings

Interval = tuple[float, float] | None


@dataclass(frozen=True)
class GroupResult:
    """Runs that differ only in their seed. Intervals are of 95%, and need two runs or more."""

    label: str
    settings: dict[str, Any]
    """The env, and the settings in which the groups differ."""
    run_dirs: list[str]
    scores: list[float]
    """Each run's last value of the metric."""
    env_steps: list[int]
    """The step of each score."""
    iqm: float
    """The interquartile mean of the scores."""
    interval: Interval
    difference: float | None = None
    """`iqm` minus the first group's."""
    difference_interval: Interval = None
    chance_of_improvement: float | None = None
    """The chance that a run of this group is better than one of the first."""


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns."""

    metric: str
    groups: list[GroupResult]


def compare(
    run_dirs: RunDirs, *, metric: str | None = None, x: str = "steps", output: RunDir | None = None
) -> Comparison:
    """Group runs by their settings, and compare each group with the first. A folder of seeds stands for its runs.

    `metric` is a column of progress.csv, with a leading `-` if lower is better. With `output`, that file gets the
    groups' curves against `x`.
    """
    groups = group_runs(run_dirs)
    paths = [path for group in groups for path in group.run_dirs]
    chosen = with_ratings(default_metric(map(saved_settings, paths)), paths) if metric is None else Metric.parse(metric)
    results: list[GroupResult] = []
    for group in groups:
        results.append(_result(group, chosen, np.array(results[0].scores) if results else None))
    if output is not None:
        draw(curves(paths, x, chosen.column), bootstrap_band, x, f"{chosen.column}, interquartile mean", output)
    return Comparison(str(chosen), results)


def _result(group: RunGroup, metric: Metric, first: np.ndarray | None) -> GroupResult:
    reports = [_last_report(path, metric) for path in group.run_dirs]
    scores = np.array([report[metric.column] for report in reports], float)
    steps = [report["env_steps"] for report in reports]
    if min(steps) < 0.9 * max(steps):
        logger.warning("%s: the runs are scored at different steps, from %d to %d", group.label, min(steps), max(steps))
    iqm = float(interquartile_mean(scores))
    paths = list(map(str, group.run_dirs))
    result = GroupResult(group.label, group.settings, paths, scores.tolist(), steps, iqm, _around(iqm, margin(scores)))
    if first is None:
        return result
    difference = iqm - float(interquartile_mean(first))
    interval = _around(difference, margin(scores, first))
    chance = chance_of_improvement(metric.sign * scores, metric.sign * first)
    return replace(result, difference=difference, difference_interval=interval, chance_of_improvement=chance)


def _last_report(run_dir: Path, metric: Metric) -> dict[str, Any]:
    reports = list(metric.rows(run_dir))
    if not reports:
        raise ConfigError(metric.missing(run_dir))
    if not math.isfinite(reports[-1][metric.column]):
        raise ConfigError(f"the last {metric.column} of {run_dir} is not finite. Leave that run out.")
    return reports[-1]


def _around(middle: float, half: float | None) -> Interval:
    return None if half is None else (middle - half, middle + half)
