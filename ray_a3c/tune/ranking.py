"""The results of a search, best first."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ray_a3c.runs.folder import SUMMARY
from ray_a3c.runs.scores import RETURN_MEAN, Metric
from ray_a3c.runs.settings import saved_settings


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    """Its values in the search space."""
    run_dir: Path
    env_steps: int
    return_mean: float
    solved: bool
    score: float
    """Its last value of the search's metric."""

    @staticmethod
    def read(settings: dict[str, Any], run_dir: Path, metric: Metric) -> "Trial":
        summary = json.loads((run_dir / SUMMARY).read_text(encoding="utf-8"))
        if "seed" in settings:  # after PBT, Tune names the donor's
            settings = {**settings, "seed": saved_settings(run_dir)["seed"]}
        mean = math.nan if summary["return_mean"] is None else summary["return_mean"]
        solved = summary["stop_reason"] in ("stop_return", "stop_eval")
        value = mean if metric.column == RETURN_MEAN else metric.last(run_dir)
        return Trial(settings, run_dir, summary["env_steps"], mean, solved, math.nan if value is None else value)


@dataclass(frozen=True)
class RankedConfig:
    """The trials that differ only in their seed, which are ranked together."""

    settings: dict[str, Any]
    trials: list[Trial]
    metric: Metric

    @property
    def return_mean(self) -> float:
        return fmean(trial.return_mean for trial in self.trials)

    @property
    def env_steps(self) -> int:
        return round(fmean(trial.env_steps for trial in self.trials))

    @property
    def score_mean(self) -> float:
        return fmean(trial.score for trial in self.trials)

    @property
    def score_std(self) -> float | None:
        scores = [trial.score for trial in self.trials]
        return stdev(scores) if len(scores) > 1 and all(map(math.isfinite, scores)) else None

    def sort_key(self, solved_first: bool) -> tuple[float, float]:
        solved = fmean(trial.solved for trial in self.trials) if solved_first else 0
        if solved == 1:
            return solved, -self.env_steps
        return solved, -math.inf if math.isnan(self.score_mean) else self.metric.sign * self.score_mean


def rank(trials: list[Trial], metric: Metric, solved_first: bool) -> list[RankedConfig]:
    """Sort configs, best first. With `solved_first`, those that reach their stop lead, the sooner the better."""
    groups: dict[str, RankedConfig] = {}
    for trial in trials:
        settings = {key: value for key, value in trial.settings.items() if key != "seed"}
        groups.setdefault(repr(settings), RankedConfig(settings, [], metric)).trials.append(trial)
    return sorted(groups.values(), key=lambda ranked: ranked.sort_key(solved_first), reverse=True)
