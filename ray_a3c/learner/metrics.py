"""The columns of a report."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from ray_a3c.learner.state import TrainingState
from ray_a3c.messages import GradientInfo, Report

MEANS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "clip_fraction",
    "approx_kl",
    "explained_variance",
    "action_saturation",
    "gradient_norm",
    "staleness_mean",
)
PHASES = ("env", "act", "gradient", "update", "wait")


class IntervalMetrics:
    """Measurements since the last report."""

    def __init__(self, state: TrainingState) -> None:
        self.worker_seconds: defaultdict[str, float] = defaultdict(float)
        self.learner_bytes = 0
        self._state = state
        self._first_step = state.env_steps
        self._first_second = state.clock.seconds
        self._learner_seconds = 0.0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._staleness_max: int | None = None

    @contextlib.contextmanager
    def learner_busy(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._learner_seconds += time.perf_counter() - started

    def add(self, info: GradientInfo) -> None:
        staleness = self._state.version - info.version
        self._staleness_max = max(self._staleness_max or 0, staleness)
        for name, value in {**info.metrics, "staleness_mean": staleness}.items():
            if math.isfinite(value):
                self._sums[name] += value
                self._counts[name] += 1

    def report(self, lr: float, noise_scale: float | None, ledger: dict[str, int], workers: int) -> Report:
        state = self._state
        seconds = state.clock.seconds
        elapsed = max(seconds - self._first_second, 1e-9)
        infos = {name: [each.info[name] for each in state.window if name in each.info] for name in state.info_names}
        means = [*MEANS, *(name for name in self._counts if name.startswith("loss/"))]
        return {
            "env_steps": state.env_steps,
            "seconds": seconds,
            "episodes": state.episodes,
            "return_mean": state.return_mean,
            "length_mean": fmean([episode.length for episode in state.window]) if state.window else None,
            "updates": state.version,
            "lr": lr,
            "steps_per_second": (state.env_steps - self._first_step) / elapsed,
            **{name: self._sums[name] / self._counts[name] if self._counts[name] else None for name in means},
            "staleness_max": self._staleness_max,
            "gradient_noise_scale": noise_scale,
            **self._profile(elapsed),
            **ledger,
            "workers": workers,
            "worker_restarts": state.worker_restarts,
            "env_restarts": state.env_restarts,
            **{f"info/{name}": fmean(values) if values else None for name, values in infos.items()},
        }

    def _profile(self, elapsed: float) -> Report:
        seconds = {phase: max(self.worker_seconds[phase], 0.0) for phase in PHASES}
        total = sum(seconds.values()) or 1.0
        busy = min(1.0, self._learner_seconds / elapsed)
        longest = max(seconds, key=seconds.__getitem__)
        return {
            **{f"time_{phase}": spent / total for phase, spent in seconds.items()},
            "learner_busy": busy,
            "learner_bytes_per_second": self.learner_bytes / elapsed,
            "bottleneck": "learner" if busy > 0.8 or (longest == "wait" and busy > 0.5) else longest,
        }
