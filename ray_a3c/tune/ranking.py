"""The results of a search, best first."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ray_a3c.runs.folder import SUMMARY


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    """Its values in the search space."""
    run_dir: Path
    env_steps: int
    return_mean: float
    solved: bool

    @staticmethod
    def read(settings: dict[str, Any], run_dir: Path) -> "Trial":
        summary = json.loads((run_dir / SUMMARY).read_text(encoding="utf-8"))
        mean = math.nan if summary["return_mean"] is None else summary["return_mean"]
        return Trial(settings, run_dir, summary["env_steps"], mean, summary["stop_reason"] == "stop_return")


@dataclass(frozen=True)
class Standing:
    """Trials that differ only in their seed: a lucky seed is not a good config."""

    settings: dict[str, Any]
    trials: list[Trial]

    @property
    def return_mean(self) -> float:
        return fmean(trial.return_mean for trial in self.trials)

    @property
    def env_steps(self) -> int:
        return round(fmean(trial.env_steps for trial in self.trials))

    @property
    def merit(self) -> tuple[float, float]:
        """Among configs that reach `stop_return`, the sooner the better. Elsewhere, the return decides."""
        solved = fmean(trial.solved for trial in self.trials)
        if solved == 1:
            return solved, -self.env_steps
        return solved, -math.inf if math.isnan(self.return_mean) else self.return_mean


def rank(trials: list[Trial]) -> list[Standing]:
    groups: dict[str, Standing] = {}
    for trial in trials:
        settings = {key: value for key, value in trial.settings.items() if key != "seed"}
        groups.setdefault(repr(settings), Standing(settings, [])).trials.append(trial)
    return sorted(groups.values(), key=lambda standing: standing.merit, reverse=True)
