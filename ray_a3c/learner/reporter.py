"""The learner's outbox: episodes, faults, reports and the best policy wait here until the driver asks."""

import time
from typing import TYPE_CHECKING

from ray_a3c.envs.checks import writable
from ray_a3c.envs.contract import agent_return
from ray_a3c.learner.metrics import IntervalMetrics
from ray_a3c.learner.state import WINDOW
from ray_a3c.messages import Checkpoint, LearnerStatus, Report, RolloutStats, Snapshot

if TYPE_CHECKING:
    from ray_a3c.learner.learner import Learner

RATED = WINDOW + 1
"""A rating outranks any mean return, which in self-play says nothing about skill."""


class Reporter:
    def __init__(self, learner: "Learner", best_rank: list[float] | None) -> None:
        self.metrics = IntervalMetrics(learner.state)
        was_rated = best_rank is not None and best_rank[0] == RATED
        is_outdated = learner.config.eval_steps or (was_rated and not learner.config.past_opponents)
        self.best_rank = None if is_outdated else best_rank
        self._learner = learner
        self._state = learner.state
        self._outbox = LearnerStatus()
        self._best: Checkpoint | None = None
        self._paused_since: float | None = time.monotonic()
        self._paused_workers = 0

    @property
    def report_due(self) -> bool:
        config = self._learner.config
        return (
            self._has_passed(config.report_steps) or self._has_passed(config.eval_steps)
        ) and not self._learner.stop_reason

    @property
    def unread_reports(self) -> int:
        return len(self._outbox.reports)

    def add(self, rollout: RolloutStats) -> None:
        """Queue a rollout's episodes and faults, before its steps are counted."""
        seconds = round(self._state.clock.seconds, 3)
        self._outbox.episodes += [
            (self._state.env_steps + steps, seconds, rollout.worker.index, episode.return_, episode.length)
            for steps, episode in rollout.episodes
        ]
        self._outbox.faults += [f"rebuilt {fault}" for fault in rollout.faults]
        for warning in rollout.warnings:
            self.warn(warning)
        for phase, spent in rollout.seconds.items():
            self.metrics.worker_seconds[phase] += spent

    def warn(self, warning: str) -> None:
        self._outbox.warnings.append(warning)

    def set_paused(self, paused: bool, workers: int = 0) -> None:
        """A pause is neither training time nor time in which the `workers` that it holds wait for the learner."""
        if self._paused_since is not None:
            self.metrics.worker_seconds["wait"] -= self._paused_workers * (time.monotonic() - self._paused_since)
        self._paused_since = time.monotonic() if paused else None
        self._paused_workers = workers
        self._state.clock.set_running(not paused)

    def report(self, workers: int) -> None:
        state = self._state
        report = self.metrics.report(self._learner.lr, self._learner.ledger.counts(), workers) | self._agent_columns()
        self._outbox.reports.append(report)
        self._learner.grow_pool()
        if self._has_passed(self._learner.config.eval_steps):
            self._outbox.snapshots.append(Snapshot(report, self._learner.policy_checkpoint()))
        state.reported_steps = state.env_steps
        self.metrics = IntervalMetrics(state)
        if state.return_mean is not None and not self._learner.config.eval_steps:
            # A mean of more episodes outranks one of fewer, or one lucky first episode would stay the best.
            rank = [min(state.episodes, WINDOW), state.return_mean]
            if report.get("elo") is not None:
                rank = [RATED, report["elo"]]
            if self.best_rank is None or rank >= self.best_rank:
                self.best_rank = rank
                self._best = self._learner.policy_checkpoint()

    def finish(self) -> None:
        """Once the workers have stopped, report the last steps, unless the run has to go on after all."""
        learner = self._learner
        self._state.clock.set_running(False)
        if learner.stop_reason == "stop_return":
            learner.stop_rule.reason = None  # episodes that were in flight may have pulled the mean back down
        if learner.stop_reason and self._state.env_steps > self._state.reported_steps:
            self.report(learner.config.workers or 0)

    def take_status(self, with_checkpoint: bool = False) -> LearnerStatus:
        status, self._outbox = self._outbox, LearnerStatus()
        status.stop_reason = self._learner.stop_reason
        status.paused = self._paused_since is not None
        status.call_answer = self._learner.call_answers.of(self._learner.workers)
        if with_checkpoint:
            status.checkpoint = self._learner.checkpoint()
            status.best, self._best = self._best, None
        return status

    def _agent_columns(self) -> Report:
        learner = self._learner
        names = learner.agents.names if learner.agents else []
        columns = {f"return/{writable(agent)}": agent_return(self._state.window, agent) for agent in names}
        return columns | ({"elo": learner.pool.elo} if learner.config.past_opponents else {})

    def _has_passed(self, every: int | None) -> bool:
        """Whether the steps have passed a multiple of `every` since the last report."""
        return every is not None and self._state.env_steps // every > self._state.reported_steps // every
