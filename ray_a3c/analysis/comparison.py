"""Whether one set of settings is better than another, judged over seeds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.analysis.groups import RunDirs, RunGroup, group_runs, require_seeds
from ray_a3c.analysis.intervals import chance_of_improvement, interquartile_mean, margin
from ray_a3c.analysis.plots import bootstrap_band, curves, draw
from ray_a3c.analysis.scoring import scored_reports
from ray_a3c.errors import ConfigError
from ray_a3c.messages import Report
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
    """Each run's value of the metric."""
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
    run_dirs: RunDirs,
    *,
    metric: str | None = None,
    x: str = "steps",
    output: RunDir | None = None,
    checkpoint: str | None = None,
) -> Comparison:
    """Group runs by their settings, and compare each group with the first. A folder of seeds stands for its runs.

    `metric` is a column of progress.csv, with a leading `-` if lower is better. Runs are scored as far along `x` as
    all have come: by the policy that held-out evaluation chose, unless `checkpoint` is "last", or else by their
    report there. With `output`, that file gets the groups' curves against `x`.
    """
    groups = group_runs(run_dirs)
    for group in groups:
        require_seeds(group)
    paths = [path for group in groups for path in group.run_dirs]
    chosen = _default_metric(paths) if metric is None else Metric.parse(metric)
    reports = scored_reports(paths, chosen, x, checkpoint)
    results: list[GroupResult] = []
    for group in groups:
        own = [reports[path] for path in group.run_dirs]
        results.append(_result(group, own, chosen, np.array(results[0].scores) if results else None))
    if output is not None:
        draw(curves(paths, x, chosen.column), bootstrap_band, x, f"{chosen.column}, interquartile mean", output)
    return Comparison(str(chosen), results)


def _default_metric(paths: list[Path]) -> Metric:
    metric = default_metric(map(saved_settings, paths))
    if (rated := with_ratings(metric, paths)) != metric and len(paths) > 1:
        raise ConfigError(
            "in self-play the return says nothing of skill, and elo rates a run only against its own past, so neither "
            "compares runs. Train them with eval_steps and one eval_opponent, or score each with evaluate --opponent."
        )
    return rated


def _result(group: RunGroup, reports: list[Report], metric: Metric, first: np.ndarray | None) -> GroupResult:
    scores = np.array([report[metric.column] for report in reports], float)
    steps = [report["env_steps"] for report in reports]
    iqm = float(interquartile_mean(scores))
    paths = list(map(str, group.run_dirs))
    result = GroupResult(group.label, group.settings, paths, scores.tolist(), steps, iqm, _around(iqm, margin(scores)))
    if first is None:
        return result
    difference = iqm - float(interquartile_mean(first))
    interval = _around(difference, margin(scores, first))
    chance = chance_of_improvement(metric.sign * scores, metric.sign * first)
    return replace(result, difference=difference, difference_interval=interval, chance_of_improvement=chance)


def _around(middle: float, half: float | None) -> Interval:
    return None if half is None else (middle - half, middle + half)
