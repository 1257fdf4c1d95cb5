"""The learner's outbox: episodes, faults and reports wait here until the driver asks."""

import time
from collections.abc import Callable

from ray_a3c.config import Config
from ray_a3c.envs.agents import Agents
from ray_a3c.envs.checks import writable
from ray_a3c.envs.contract import agent_return
from ray_a3c.learner.metrics import IntervalMetrics
from ray_a3c.learner.state import TrainingState
from ray_a3c.learner.status import LearnerStatus, Snapshot
from ray_a3c.messages import Report, RolloutStats
from ray_a3c.models.saved_policy import PolicyState


class Reporter:
    def __init__(self, state: TrainingState, agents: Agents | None) -> None:
        self.metrics = IntervalMetrics(state)
        self._state = state
        self._agents = agents.names if agents else []
        self._outbox = LearnerStatus()
        self._paused_since: float | None = time.monotonic()
        self._paused_workers = 0

    @property
    def unread_reports(self) -> int:
        return len(self._outbox.reports)

    def is_due(self, config: Config) -> bool:
        return self._has_passed(config.report_steps) or self._has_passed(config.eval_steps)

    def add(self, rollout: RolloutStats) -> None:
        """Queue a rollout's episodes and faults, before its steps are counted."""
        seconds = round(self._state.clock.seconds, 3)
        self._outbox.episodes += [
            (self._state.env_steps + steps, seconds, rollout.worker.index, episode.return_, episode.length)
            for steps, episode in rollout.episodes
        ]
        self._outbox.faults += [f"rebuilt {fault}" for fault in rollout.faults]
        self._outbox.warnings += rollout.warnings
        for phase, spent in rollout.seconds.items():
            self.metrics.worker_seconds[phase] += spent

    def warn(self, warning: str) -> None:
        self._outbox.warnings.append(warning)

    def set_paused(self, paused: bool, workers: int = 0) -> None:
        """Stop or run the clock. The `workers` that a pause holds do not count as waiting for the learner."""
        if self._paused_since is not None:
            self.metrics.worker_seconds["wait"] -= self._paused_workers * (time.monotonic() - self._paused_since)
        self._paused_since = time.monotonic() if paused else None
        self._paused_workers = workers
        self._state.clock.set_running(not paused)

    def report(self, config: Config, report: Report, policy: Callable[[], PolicyState]) -> None:
        """Queue a report, with a snapshot of the policy if an evaluation is due, and begin the next interval."""
        state = self._state
        report |= {f"return/{writable(agent)}": agent_return(state.window, agent) for agent in self._agents}
        self._outbox.reports.append(report)
        if self._has_passed(config.eval_steps):
            self._outbox.snapshots.append(Snapshot(report, policy()))
        state.reported_steps = state.env_steps
        self.metrics = IntervalMetrics(state)

    def take_outbox(self) -> LearnerStatus:
        status, self._outbox = self._outbox, LearnerStatus()
        status.paused = self._paused_since is not None
        return status

    def _has_passed(self, every: int | None) -> bool:
        """Whether the steps have passed a multiple of `every` since the last report."""
        return every is not None and self._state.env_steps // every > self._state.reported_steps // every
