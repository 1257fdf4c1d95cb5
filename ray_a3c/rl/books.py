"""The run's books: the ledger, the steps and episodes, the normalisers' statistics, and when to stop."""

import time
from collections import deque
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ray_a3c.config import Config
from ray_a3c.envs.checks import MAX_INFO_NUMBERS
from ray_a3c.envs.contract import Episode
from ray_a3c.models.moments import Statistics
from ray_a3c.rl.interval import Interval
from ray_a3c.rl.ledger import Ledger
from ray_a3c.rl.messages import Experience, News, Receipt, Report

WINDOW = 100
_SAVED = (
    "env_steps",
    "episodes",
    "version",
    "scheduled_steps",
    "reported_steps",
    "worker_restarts",
    "env_restarts",
    "learner_restarts",
    "masked",
    "info_names",
)


class Books:
    def __init__(self, config: Config, record: dict[str, Any] | None = None) -> None:
        self.config = config
        self.ledger = Ledger()
        self.statistics: Statistics = {}
        self.env_steps = self.episodes = self.version = 0
        self.worker_restarts = self.env_restarts = self.learner_restarts = 0
        self.scheduled_steps = 0
        """The env steps at the last update, which set the learning rate of the next."""
        self.reported_steps = 0
        self.masked = False
        self.info_names: list[str] = []
        self._window: deque[Episode] = deque(maxlen=WINDOW)
        self._earlier_seconds = self._call_began = 0.0
        if record is not None:
            for name in _SAVED:
                setattr(self, name, record[name])
            self.ledger = Ledger.from_json(record["ledger"])
            self._window.extend(Episode(*episode) for episode in record["window"])
            self._earlier_seconds = record["seconds"]
            self._call_began = record.get("seconds_before_this_call", record["seconds"])  # of a restored learner
        self._started: float | None = None
        self._nonfinite_in_a_row = 0
        self._news = News()
        self.interval = Interval(self.env_steps, self.seconds)
        self.stop_reason = self.goal_reached()

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in _SAVED},
            "seconds": self.seconds,
            "return_mean": self.return_mean,
            "ledger": self.ledger.to_json(),
            "window": [[episode.score, episode.length, episode.numbers] for episode in self._window],
        }

    def start_clock(self) -> None:
        self._started = self._started or time.monotonic()

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + (time.monotonic() - self._started if self._started else 0.0)

    @property
    def return_mean(self) -> float | None:
        return fmean([episode.score for episode in self._window]) if self._window else None

    @property
    def out_of_time(self) -> bool:
        limit = self.config.max_seconds
        return limit is not None and self.seconds - self._call_began >= limit

    @property
    def report_due(self) -> bool:
        every = self.config.report_steps
        return self.stop_reason is None and self.env_steps // every > self.reported_steps // every

    def admit(self, receipts: Sequence[Receipt], finite: bool, lost: bool = False) -> bool:
        """Enter the gradients of one array in the ledger, and say whether it is to be applied.

        A sum cannot be taken apart, so if one part is stale or a duplicate, the others go with it as stale.
        """
        firsts = [self.ledger.receive(receipt.sender, receipt.sequence) for receipt in receipts]
        bound = self.config.max_staleness
        fresh = bound is None or all(self.version - receipt.version <= bound for receipt in receipts)
        column = "nonfinite" if not finite else "pending" if fresh and not lost and all(firsts) else "stale"
        for receipt, is_first in zip(receipts, firsts, strict=True):
            self.ledger.enter(column if is_first else "duplicate")
            if is_first:
                self.interval.add(receipt, self.version - receipt.version)
                self.record(receipt.experience)
                self._nonfinite_in_a_row = 0 if finite else self._nonfinite_in_a_row + 1
        return column == "pending"

    def record(self, experience: Experience) -> None:
        seconds = round(self.seconds, 3)
        for steps, episode in experience.episodes:
            self._window.append(episode)
            row = (self.env_steps + steps, seconds, experience.sender.worker, episode.score, episode.length)
            self._news.episodes.append(row)
            if new_names := [name for name in episode.numbers if name not in self.info_names]:
                self.info_names = [*self.info_names, *new_names][:MAX_INFO_NUMBERS]
        self.env_steps += experience.steps
        self.episodes += len(experience.episodes)
        self.env_restarts += len(experience.faults)
        self._news.faults += [f"rebuilt {fault}" for fault in experience.faults]
        self.masked |= experience.masked
        for phase, spent in experience.seconds.items():
            self.interval.worker_seconds[phase] += spent
        for name, moments in experience.moments.items():
            merged = self.statistics[name] + moments if name in self.statistics else moments
            if merged.is_finite:
                self.statistics = {**self.statistics, name: merged}  # replies still hold the old one

    def note_update(self) -> None:
        self.ledger.apply_pending()
        self.version += 1
        self.scheduled_steps = self.env_steps

    def goal_reached(self) -> str | None:
        config = self.config
        full = len(self._window) == WINDOW
        if config.stop_return is not None and full and (self.return_mean or 0.0) >= config.stop_return:
            return "stop_return"
        if self.env_steps >= config.total_steps:
            return "total_steps"
        return "max_seconds" if self.out_of_time else None

    def check_stop(self) -> bool:
        # One bad rollout spoils each of its passes, and one bad update every worker's next gradient.
        allowed = self.config.max_failures * self.config.epochs * (self.config.workers or 1)
        if self.stop_reason is None:
            self.stop_reason = "nonfinite" if self._nonfinite_in_a_row > allowed else self.goal_reached()
        return self.stop_reason is not None

    def take_news(self) -> News:
        news, self._news = self._news, News()
        news.stop_reason = self.stop_reason
        return news

    def take_report(self, lr: float, workers: int) -> Report:
        seconds, window = self.seconds, self._window
        numbers = {
            name: [episode.numbers[name] for episode in window if name in episode.numbers] for name in self.info_names
        }
        report = {
            "env_steps": self.env_steps,
            "seconds": seconds,
            "episodes": self.episodes,
            "return_mean": self.return_mean,
            "length_mean": fmean([episode.length for episode in window]) if window else None,
            "updates": self.version,
            "lr": lr,
            **self.interval.columns(self.env_steps, seconds),
            **self.ledger.counts(),
            "workers": workers,
            "worker_restarts": self.worker_restarts,
            "env_restarts": self.env_restarts,
            **{f"info/{name}": fmean(values) if values else None for name, values in numbers.items()},
        }
        self.reported_steps = self.env_steps
        self.interval = Interval(self.env_steps, seconds)
        return report
