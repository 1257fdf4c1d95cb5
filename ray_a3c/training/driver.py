"""The driver of one run: it ties a runner to a run folder, and restores the learner when that is lost."""

import contextlib
import itertools
import shlex
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ray_a3c.analysis.diagnostics import Diagnostics
from ray_a3c.config import Config
from ray_a3c.envs.spaces import require_same_sharing, require_same_spaces
from ray_a3c.errors import LearnerLost, RayDied, TrainingError, logger
from ray_a3c.inference.opponents import check_opponent
from ray_a3c.learner.status import LearnerState, LearnerStatus, Snapshot
from ray_a3c.messages import Report
from ray_a3c.modes import MODES
from ray_a3c.runs.checkpoint_format import Checkpoint
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import RunFolder, require_unused
from ray_a3c.runs.recorder import Recorder, WriteError, writing
from ray_a3c.runs.tables import PROGRESS, last_row, read_table
from ray_a3c.runtime.runner import POLL_SECONDS, Runner
from ray_a3c.training import resolve
from ray_a3c.training.held_out import HeldOut, evaluation_terms
from ray_a3c.training.steering import Steering
from ray_a3c.training.warm_start import require_fitting_spaces

T = TypeVar("T")
OpenRunner = Callable[[Config, Callable[[], bool]], contextlib.AbstractContextManager[Runner]]
REPORTS_AHEAD = 4
"""Training goes on while the caller is busy with a report, but pauses this many reports later."""


class Driver:
    def __init__(self, interrupted: Callable[[], bool], pause_at_reports: bool) -> None:
        self.reports: deque[Report] = deque()
        """Those that the caller has not been given yet."""
        self.finished = False
        self._interrupted = interrupted
        self._pause_at_reports = pause_at_reports
        self.resources = contextlib.ExitStack()
        self._status = LearnerStatus(paused=True)
        self._checkpoint_due = 0.0
        self._saved_steps: int | None = None
        self._losses_in_a_row = 0
        self._held_out: HeldOut | None = None
        self._late_evaluation: Report = {}

    def open(self, run: resolve.Request, open_runner: OpenRunner) -> None:
        folder = RunFolder(run.run_dir)
        self.resources.callback(folder.release)
        if not run.resuming:
            require_unused(run.run_dir)  # again, now that nobody else can take it
        checkpoint = Checkpoints(run.run_dir).last()
        first = checkpoint or run.warm_start
        self._first_start = checkpoint.learner if checkpoint else first.policy if first else None
        self.steering = Steering(checkpoint.steering if checkpoint else None)

        self.runner = self.resources.enter_context(open_runner(run.config, self._interrupted))
        config = run.config.replace(workers=self.runner.config.workers)
        probe = self.runner.probe(config, run.source, run.run_dir)
        if checkpoint:
            require_same_spaces(checkpoint.description.spaces, probe.spaces)
            require_same_sharing(checkpoint.description.spaces, probe.spaces)
        elif first:
            require_fitting_spaces(first.description.spaces, probe.spaces)
        check_opponent(run.opponent, probe.spaces, "opponent")
        check_opponent(run.eval_opponent, probe.spaces, "eval_opponent")
        architecture = first.description.architecture if first else None
        self.spec = resolve.run_spec(config, run.source, probe, run.run_dir, architecture)
        if (workers := self.runner.useful_workers(self.spec)) != config.workers:
            message = "using %d of the %d workers that fit, as more would not be faster on this env. See workers."
            logger.warning(message, workers, config.workers)
            config = config.replace(workers=workers)
            self.spec = resolve.run_spec(config, run.source, probe, run.run_dir, architecture)
        first_second = checkpoint.learner.training.clock.seconds if checkpoint else 0.0
        self.spec = replace(self.spec, opponent=run.opponent, first_second=first_second)
        config = self.spec.config
        is_new = first is None and config.demonstrations is None
        self._diagnostics = Diagnostics(probe.spaces.action, config.initial_std, is_new, probe.time_limit)
        self._needs_learner = True
        status = self._with_learner(self.runner.checkpoint)
        assert status is not None

        self.recorder = Recorder(self.spec, checkpoint)
        self.resources.callback(self.recorder.close)
        self._open_held_out(run, checkpoint)
        self._record(status)
        self._with_learner(self._finish_if_stopped)
        if checkpoint and self.finished and (reason := self.recorder.summary["stop_reason"]) in dict(config):
            message = "there is nothing to train: at step %s, the run has met its %s already. Change that to go on."
            logger.warning(message, f"{checkpoint.policy.env_steps:,}", reason)

    def next_report(self) -> Report:
        """Take the oldest queued report. One with no evaluation of its own carries any that has ended late."""
        report, late, self._late_evaluation = self.reports.popleft(), self._late_evaluation, {}
        return report if report.get("eval/env_steps") else report | late

    def advance(self) -> None:
        """Poll the learner. If no report is queued, wait a moment for one."""
        if self._interrupted():
            self.end("interrupted")
        else:
            self._with_learner(lambda: self._poll(self._reports_ahead + 1, wait=not self.reports))

    def checkpoint(self, keep: bool) -> None:
        self._with_learner(lambda: self._record(self.runner.checkpoint(), keep))

    def set(self, config: Config, settings: dict[str, Any]) -> None:
        self.recorder.change_config(config)
        self.spec = replace(self.spec, config=config)
        changes = settings | {"derived": config.derived, "critic_lambda": config.critic_lambda}
        self._with_learner(lambda: self.runner.tell(lambda learner: learner.change(changes)))

    def log(self, columns: Report) -> None:
        """Add the user's columns to the reports that are written already, but that the caller has not had yet."""
        if columns and self.reports:
            for report in self.reports:
                report |= columns
            self.recorder.amend([report["env_steps"] for report in self.reports], columns)

    def call_envs(self, name: str, arguments: tuple[Any, ...]) -> Exception | None:
        """Have every worker call its envs. Keep the call for later envs, or return the error that one raised."""
        self._with_learner(lambda: self._await_call(name, arguments))
        error = self._status.call_result and self._status.call_result.error
        if error is None:
            self.steering.keep_call(name, arguments)
        return error

    def catch_up(self) -> None:
        """In rounds, train on to where the run would pause, so that timing does not decide the last weights."""
        while MODES[self.spec.config.mode].in_rounds and not (self._status.paused or self.finished):
            if self._interrupted():
                return
            self._with_learner(lambda: self._poll(self._reports_ahead, wait=True))

    def end(self, reason: str, error: Exception | None = None) -> None:
        """End the run for a reason of the driver's own, and save as much as can be saved."""
        message = str(error) if error else None
        try:
            if self._needs_learner or isinstance(error, RayDied):
                raise LearnerLost
            self._drain(reason, hurry=error is not None, save=not isinstance(error, WriteError))
            if reason == "callback":
                self._evaluate_last_weights()
        except LearnerLost:
            message = message or "the learner was lost, so the last checkpoint stands"
        except TrainingError:
            if error is None:
                raise
        with contextlib.suppress(*[WriteError] if error else []):
            self.recorder.conclude(reason, message)
        self.close()

    def close(self) -> None:
        self.finished = True
        self.resources.close()

    @property
    def _reports_ahead(self) -> int:
        return 0 if self._pause_at_reports else 1 if MODES[self.spec.config.mode].in_rounds else REPORTS_AHEAD

    def _open_held_out(self, run: resolve.Request, checkpoint: Checkpoint | None) -> None:
        """Begin held-out evaluation, if there is any. A best policy that another measure chose is not lost."""
        config, saved = self.spec.config, checkpoint.held_out if checkpoint else None
        is_unranked = bool(config.eval_steps and saved and saved.best_score is None)
        earlier = None
        if is_unranked or evaluation_terms(config) != (saved.terms if saved else None):
            with writing(run.run_dir):
                earlier = Checkpoints(run.run_dir).keep_best()
        if run.eval_source is None:
            return
        evaluator = self.runner.evaluator(replace(self.spec, source=run.eval_source, opponent=run.eval_opponent))
        self.resources.callback(evaluator.close)
        self._held_out = HeldOut(config, saved, evaluator, self.recorder.faults)
        for row in read_table(run.run_dir / PROGRESS) if earlier else ():
            if earlier and row["env_steps"] == earlier.policy.env_steps:
                self._held_out.rescore(Snapshot(row, earlier.policy))

    def _poll(self, max_reports: int, wait: bool) -> None:
        self._record(self.runner.poll(max_reports - len(self.reports), wait))
        self._evaluate(wait=self._pause_at_reports)
        self._finish_if_stopped()
        if not self.finished and time.monotonic() >= self._checkpoint_due:
            self._record(self.runner.checkpoint())

    def _await_call(self, name: str, arguments: tuple[Any, ...]) -> None:
        """Poll until the call has a result. Workers hear of it only in a reply, so paused ones must go on."""
        self.runner.tell(lambda learner: learner.commands.call_envs(name, arguments))
        for attempt in itertools.count():
            self._record(status := self.runner.poll(max(1, self._reports_ahead - len(self.reports)), wait=attempt > 0))
            if status.call_result or (status.stop_reason and status.paused) or self._interrupted():
                return

    def _evaluate(self, wait: bool) -> None:
        """Judge the evaluations that have ended. Each is saved with a checkpoint, so that nothing forgets the best."""
        while self._held_out and self._held_out.has_result(lambda: wait and not self._interrupted()):
            status = self.runner.checkpoint()
            try:
                columns = self._held_out.judge()
            finally:
                self._record(status)
            if columns:
                self._add_evaluation(columns)
            if self._held_out.stop_reason(self.spec.config):
                return

    def _add_evaluation(self, columns: Report) -> None:
        self.recorder.amend([columns["eval/env_steps"]], columns)
        if own := [report for report in self.reports if report["env_steps"] == columns["eval/env_steps"]]:
            own[0] |= columns
        else:
            self._late_evaluation = columns

    def _evaluate_last_weights(self) -> None:
        if self._held_out and (last := self._status.state) and not self._held_out.stop_reason(self.spec.config):
            report = last_row(self.spec.run_dir / PROGRESS)
            if report.get("env_steps") == last.policy.env_steps:
                self._held_out.add(Snapshot(report, last.policy), last=True)
            self._evaluate(wait=True)

    def _finish_if_stopped(self) -> None:
        if self._held_out and (reason := self._held_out.stop_reason(self.spec.config)):
            self.end(reason)
            return
        if self._status.stop_reason == "nonfinite":
            raise TrainingError(
                "every recent gradient was NaN or infinite, so nothing is being learned. Look for a model "
                "that gives NaN, for huge observations or rewards that are not normalised, or lower lr."
            )
        if self._status.stop_reason:
            self._drain(self._status.stop_reason)
        if reason := self._status.stop_reason:  # the last episodes may have withdrawn it
            self._evaluate_last_weights()
            self.recorder.conclude(reason)
            self.close()

    def _drain(self, reason: str, hurry: bool = False, save: bool = True) -> None:
        """Checkpoint before the envs close, which may be slow, and again with what was in flight."""
        try:
            if save:
                self._record(self.runner.checkpoint())
        except (LearnerLost, TrainingError):
            with contextlib.suppress(LearnerLost, TrainingError):
                self.runner.stop(reason, lambda: True)
            raise
        self.runner.stop(reason, lambda: hurry or self._interrupted())
        if save:
            self._record(self.runner.checkpoint(final=True))

    def _record(self, status: LearnerStatus, keep: bool = False) -> None:
        self._status = status
        held_out = self._held_out
        for report in status.reports:
            report |= self.steering.columns | (held_out.blanks if held_out else {})
        if held_out:
            for snapshot in status.snapshots:
                held_out.add(snapshot)
        self.recorder.record(status)
        if status.state:
            if keep:
                self.recorder.keep(status.state.policy.env_steps)
            best = held_out.take_best() if held_out else status.best
            self.recorder.save(status.state, best, self.steering.saved(), held_out.scores if held_out else None)
            seconds = self.spec.config.checkpoint_seconds
            self._checkpoint_due = time.monotonic() + max(seconds - 2 * POLL_SECONDS, seconds / 2)
            if status.state.policy.env_steps != self._saved_steps:
                self._saved_steps = status.state.policy.env_steps
                self._losses_in_a_row = 0
        self.reports += status.reports
        for advice in self._diagnostics.check(status, self.spec.config):
            logger.warning("%s", advice)

    def _with_learner(self, action: Callable[[], T]) -> T | None:
        """Do something that needs the learner. Whenever that is lost, start another and try again."""
        while not self.finished:
            try:
                if self._needs_learner:
                    self._start_learner()
                return action()
            except RayDied as death:
                if self._saved_steps is None:
                    raise
                command = f"ray-a3c resume {shlex.quote(str(self.spec.run_dir))}"
                raise RayDied(f"{death} To go on from step {self._saved_steps:,}: {command}") from None
            except LearnerLost as loss:
                self._needs_learner = True
                if self._interrupted() and self._saved_steps is not None:
                    self.end("interrupted")
                    break
                self._losses_in_a_row += 1
                if self._losses_in_a_row > self.spec.config.max_failures:
                    problem = f"the learner was lost {self._losses_in_a_row} time(s) in a row: {loss}."
                    raise TrainingError(problem) from None
        return None

    def _start_learner(self) -> None:
        spec = replace(self.spec, calls=self.steering.calls)
        if self._saved_steps is None:
            self.runner.start(spec, self._first_start)
        else:
            self.runner.start(spec, self._roll_back())
            self._record(self.runner.checkpoint())
        self._needs_learner = False

    def _roll_back(self) -> LearnerState:
        checkpoint = Checkpoints(self.spec.run_dir).last()
        assert checkpoint is not None
        steps = checkpoint.policy.env_steps
        checkpoint.learner.training.learner_restarts += 1
        self.recorder.roll_back(checkpoint)
        if self._held_out is not None:
            self._held_out.roll_back(steps)
        self.reports = deque(row for row in self.reports if row["env_steps"] <= steps)
        return checkpoint.learner
