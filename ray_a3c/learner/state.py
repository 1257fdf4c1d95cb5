"""The counters, recent episodes and statistics of a run."""

import time
from collections import deque
from dataclasses import dataclass, field, replace
from statistics import fmean

from ray_a3c.envs.checks import MAX_INFO_NUMBERS
from ray_a3c.envs.contract import Episode
from ray_a3c.messages import RolloutStats
from ray_a3c.models.statistics import Statistics
from ray_a3c.models.value_units import with_recovered_scale

WINDOW = 100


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
    statistics: tuple[Statistics, ...]
    """One for each policy."""
    clock: Clock = field(default_factory=Clock)
    window: deque[Episode] = field(default_factory=lambda: deque(maxlen=WINDOW))
    env_steps: int = 0
    episodes: int = 0
    version: int = 0
    """The number of updates, which names the weights."""
    scheduled_steps: int = 0
    """The env steps at the last update, which set the learning rate of the next."""
    lr_scale: float = 1.0
    """The factor by which `target_kl` lowers the scheduled learning rate."""
    reported_steps: int = 0
    worker_restarts: int = 0
    env_restarts: int = 0
    learner_restarts: int = 0
    masked: bool = False
    info_names: list[str] = field(default_factory=list)
    held_since: int | None = None
    """While the stop rule holds the weights still: the number of episodes that had ended before."""
    proven_return: float | None = None
    """The mean return of the held weights in their trial, once that is complete."""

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
        if rollout.statistics:
            pairs = zip(self.statistics, rollout.statistics, strict=True)
            self.statistics = tuple(self._merged(known, new) if new else known for known, new in pairs)

    def _merged(self, known: Statistics, new: Statistics) -> Statistics:
        if self.held_since is not None:  # the normalisers are part of the policy
            new = replace(new, observations={})
        return with_recovered_scale((known + new).forget_old_samples())

    def copy(self) -> "TrainingState":
        """A copy whose clock stands still."""
        return replace(self, clock=Clock(self.clock.seconds), window=self.window.copy())
