"""Measurements over the time between two reports."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ray_a3c.rl.messages import Receipt

METRICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "clip_fraction",
    "explained_variance",
    "gradient_norm",
    "staleness_mean",
)
PHASES = ("env", "act", "gradient", "update", "wait")


class Interval:
    def __init__(self, env_steps: int, seconds: float) -> None:
        self.first_step, self._first_second = env_steps, seconds
        self.worker_seconds: defaultdict[str, float] = defaultdict(float)
        self.learner_seconds = 0.0
        self.learner_bytes = 0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._staleness_max: int | None = None

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.learner_seconds += time.perf_counter() - started

    def add(self, receipt: Receipt, staleness: int) -> None:
        self._staleness_max = max(self._staleness_max or 0, staleness)
        for name, value in {**receipt.metrics, "staleness_mean": staleness}.items():
            if math.isfinite(value):
                self._sums[name] += value
                self._counts[name] += 1

    def columns(self, env_steps: int, seconds: float) -> dict[str, Any]:
        elapsed = max(seconds - self._first_second, 1e-9)
        worked = sum(self.worker_seconds.values()) or 1.0
        shares = {phase: self.worker_seconds[phase] / worked for phase in PHASES}
        busy = min(1.0, self.learner_seconds / elapsed)
        limit = max(shares, key=shares.__getitem__)
        return {
            "steps_per_second": (env_steps - self.first_step) / elapsed,
            **{name: self._sums[name] / self._counts[name] if self._counts[name] else None for name in METRICS},
            "staleness_max": self._staleness_max,
            **{f"time_{phase}": share for phase, share in shares.items()},
            "learner_busy": busy,
            "learner_bytes_per_second": self.learner_bytes / elapsed,
            "bottleneck": "learner" if busy > 0.8 or (limit == "wait" and busy > 0.5) else limit,
        }
