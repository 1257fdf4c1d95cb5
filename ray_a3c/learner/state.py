"""The counters, recent episodes and normaliser statistics of a run."""

import time
from collections import deque
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ray_a3c.algorithm import recipe
from ray_a3c.envs.checks import MAX_INFO_NUMBERS
from ray_a3c.envs.contract import Episode
from ray_a3c.messages import RolloutStats
from ray_a3c.models.moments import Statistics

WINDOW = 100
ADVANTAGE = "advantage"
REWARDED = "rewarded"
"""Its mean is the share of recent steps whose reward is not 0."""
SIGNAL = "signal"
"""Present once a clone has seen an episode terminate or its rewards differ."""


class Clock:
    """Seconds of training. It stands still during start-up and while the workers are paused."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        return self._seconds + (0.0 if self._since is None else time.monotonic() - self._since)

    def set_running(self, running: bool) -> None:
        self._seconds = self.seconds
        self._since = time.monotonic() if running else None


@dataclass
class TrainingState:
    env_steps: int = 0
    episodes: int = 0
    version: int = 0
    """The number of updates, which names the weights."""
    scheduled_steps: int = 0
    """The env steps at the last update, which set the learning rate of the next."""
    lr_scale: float = 1.0
    """What `target_kl` leaves of the scheduled learning rate."""
    reported_steps: int = 0
    worker_restarts: int = 0
    env_restarts: int = 0
    learner_restarts: int = 0
    masked: bool = False
    info_names: list[str] = field(default_factory=list)
    held_since: int | None = None
    """While the stop rule holds the weights still: the number of episodes that had ended before."""

    def __post_init__(self) -> None:
        self.clock = Clock()
        self.window: deque[Episode] = deque(maxlen=WINDOW)
        self.statistics: Statistics = {}

    @property
    def return_mean(self) -> float | None:
        return fmean([episode.return_ for episode in self.window]) if self.window else None

    def add(self, rollout: RolloutStats) -> None:
        for _, episode in rollout.episodes:
            self.window.append(episode)
            if new_names := [name for name in episode.info if name not in self.info_names]:
                self.info_names = [*self.info_names, *new_names][:MAX_INFO_NUMBERS]
        self.env_steps += rollout.steps
        self.episodes += len(rollout.episodes)
        self.env_restarts += len(rollout.faults)
        self.masked |= rollout.masked
        for name, moments in rollout.moments.items():
            merged = self.statistics[name] + moments if name in self.statistics else moments
            if name.endswith((ADVANTAGE, REWARDED)):  # they change as the run learns, so old ones are forgotten
                merged = replace(merged, count=min(merged.count, recipe.ADVANTAGE_MEMORY))
            if merged.is_finite:
                self.statistics = {**self.statistics, name: merged}  # earlier replies still hold the old dict

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in self.__dataclass_fields__},
            "seconds": self.clock.seconds,
            "return_mean": self.return_mean,
            "window": [
                [episode.return_, episode.length, episode.info, *filter(None, [episode.agent_returns])]
                for episode in self.window
            ],
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "TrainingState":
        state = cls(**{name: record[name] for name in record.keys() & cls.__dataclass_fields__})
        state.clock = Clock(record["seconds"])
        state.window.extend(Episode(*episode) for episode in record["window"])
        return state
