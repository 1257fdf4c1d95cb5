"""The trainer: it ties a crew to a run folder, and moves both on one report at a time."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from ray_a3c import planning
from ray_a3c.config import Config
from ray_a3c.crews import hire
from ray_a3c.envs.spaces import space_to_json
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.models.blueprint import Blueprint
from ray_a3c.rl.messages import News, Report, Setup, State
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import RunFolder, holds_run, new_run_path, require_unused, run_path
from ray_a3c.runs.recorder import Recorder, WriteError, writing
from ray_a3c.runs.tables import PROGRESS, last_row
from ray_a3c.runtime.crew import POLL_SECONDS, Crew, LearnerLost
from ray_a3c.runtime.interrupts import Interrupts
from ray_a3c.runtime.machine import ray_is_running
from ray_a3c.runtime.placement import with_workers

T = TypeVar("T")
_LEARNER_LOST = "the learner was lost, so the last checkpoint stands"


class Trainer:
    """A run, one report at a time. Use it in a `with` block: leaving that saves and stops it.

    With `resume`, a run that `config.run_dir` already holds is continued.
    """

    config: Config
    """Every setting, as resolved."""
    run_dir: Path

    def __init__(self, config: Config, *, resume: bool = False) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"expected a Config, such as Config(env='CartPole-v1'), not {config!r}.")
        self._resources = contextlib.ExitStack()
        self._interrupts = Interrupts()
        self._reports: deque[Report] = deque()
        self._finished = False
        self._checkpoint_due = 0.0
        self._learner_failures, self._restored_steps = 0, -1
        try:
            self._interrupts.install()
            self._begin(config, resume)
        except BaseException:
            self._resources.close()
            raise
        finally:
            self._interrupts.uninstall()

    @property
    def done(self) -> bool:
        """Whether the run has stopped, and `step` has returned every report."""
        return self._finished and not self._reports

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json: the run as of its last checkpoint."""
        return dict(self._recorder.summary)

    def step(self) -> Report:
        """Train until the next report, and return it: a row of progress.csv."""
        if self.done:
            raise TrainingError("this run has stopped. To train on, resume it.")
        with self._interrupts.deferred():
            while not self._finished and (not self._reports or self._interrupted()):
                self._supervised(self._advance)
        return self._reports.popleft() if self._reports else last_row(self.run_dir / PROGRESS)

    def checkpoint(self) -> None:
        """Save a checkpoint now, besides those that `checkpoint_seconds` brings."""
        self._supervised(self._checkpoint)

    def close(self) -> None:
        """Stop here: save a checkpoint, close every env and end every process."""
        self._stop("closed")

    def __enter__(self) -> Self:
        self._interrupts.install()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._stop("interrupted" if isinstance(error, KeyboardInterrupt | SystemExit) else "closed")
        finally:
            self._interrupts.uninstall()

    def _begin(self, config: Config, resume: bool) -> None:
        if resume and config.run_dir is None:
            raise ConfigError("--resume needs a run_dir, to know which run to continue.")
        self.run_dir = run_dir = run_path(config.run_dir) if config.run_dir else new_run_path(config)
        if resuming := resume and holds_run(run_dir):
            config = planning.continued(config, run_dir)
        else:
            require_unused(run_dir)
        config, source = planning.check_code(config)
        planning.check_mode(config)
        if config.workers == 0 or not (config.address or ray_is_running()):
            config = with_workers(config, planning.this_machine(config))

        folder = RunFolder(run_dir)
        self._resources.callback(folder.release)
        if not resuming:
            require_unused(run_dir)  # again, now that nobody else can take it
        state = Checkpoints(run_dir).last()
        self._earlier_seconds = state.record["books"]["seconds"] if state else 0.0
        first_state = state or planning.warm_start(config)

        self._crew, config = self._hire(config)
        spaces = _retried(config, lambda: self._crew.probe(config, source, run_dir))
        for name, space in vars(spaces).items():
            if state and state.record[f"{name}_space"] != space_to_json(space):
                raise ConfigError(f"the env's {name} space is now {space}, which is not what this run trained on.")
        self.config = planning.resolved(config, spaces, run_dir)
        self._setup = Setup(self.config, source, Blueprint.of(self.config, spaces), run_dir)
        news = _retried(config, lambda: self._start(first_state))

        with writing(run_dir):
            folder.write_config(self.config)
        self._recorder = Recorder(self._setup, state)
        self._resources.callback(self._recorder.close)
        if reason := self._hear(news).stop_reason:
            self._supervised(lambda: self._finish(reason))

    def _start(self, state: State | None) -> News:
        self._crew.start(self._setup, state)
        return self._crew.news()

    def _hire(self, config: Config) -> tuple[Crew, Config]:
        return self._resources.enter_context(hire(config, self._interrupted))

    def _interrupted(self) -> bool:
        return self._interrupts.received is not None

    def _supervised(self, action: Callable[[], object]) -> None:
        if not self._finished:
            with self._interrupts.deferred(), self._failing_cleanly():
                try:
                    action()
                except LearnerLost as loss:
                    self._restore_learner(loss)

    def _advance(self) -> None:
        if self._interrupted():
            self._finish("interrupted")
        elif reason := self._hear(self._crew.advance()).stop_reason:
            if reason == "nonfinite":
                raise TrainingError(
                    "every recent gradient was NaN or infinite, so nothing is being learned. Look for a model "
                    "that gives NaN, for huge observations or rewards that are not normalised, or lower lr."
                )
            self._finish(reason)
        elif time.monotonic() >= self._checkpoint_due:
            self._checkpoint()

    def _hear(self, news: News) -> News:
        if news.state is not None:
            seconds = self.config.checkpoint_seconds
            self._checkpoint_due = time.monotonic() + max(seconds - 2 * POLL_SECONDS, seconds / 2)
        self._recorder.record(news)
        if news.report is not None:
            self._reports.append(news.report)
        return news

    def _checkpoint(self, last: bool = False) -> News:
        return self._hear(self._crew.news(last))

    def _finish(self, reason: str, error: str | None = None) -> None:
        """Checkpoint before the envs close, which may be slow, and again with what was on its way."""
        self._checkpoint()
        self._crew.halt(reason, hurry=lambda: error is not None or self._interrupted())
        if settled := self._checkpoint(last=True).stop_reason:
            self._conclude(settled, error)

    def _stop(self, reason: str) -> None:
        if not self._finished:
            with self._interrupts.deferred(), self._failing_cleanly():
                try:
                    self._finish(reason)
                except LearnerLost:
                    self._conclude(reason, _LEARNER_LOST)
        self._reports.clear()

    def _restore_learner(self, loss: LearnerLost) -> None:
        while not self._interrupted():
            state = Checkpoints(self.run_dir).load("last")
            progressed = state.record["env_steps"] > self._restored_steps
            self._learner_failures = 1 if progressed else self._learner_failures + 1
            self._restored_steps = state.record["env_steps"]
            if self._learner_failures > self.config.max_failures:
                raise TrainingError(f"the learner was lost {self._learner_failures} time(s) in a row: {loss}.")
            state.record["books"]["learner_restarts"] += 1
            state.record["books"]["seconds_before_this_call"] = self._earlier_seconds
            self._recorder.roll_back(state)
            self._recorder.faults.add(f"restoring the learner from step {self._restored_steps}: {loss}")
            try:
                self._hear(self._start(state))
                return
            except LearnerLost as again:
                loss = again
        self._conclude("interrupted", _LEARNER_LOST)

    @contextlib.contextmanager
    def _failing_cleanly(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, Exception) and not self._finished:  # a second signal waits for nothing
                    self._salvage(error)
            finally:
                self._release()
                self._reports.clear()
            raise

    def _salvage(self, error: Exception) -> None:
        if not isinstance(error, WriteError):  # after one, the files may not match the learner: save no more
            with contextlib.suppress(TrainingError, LearnerLost):
                self._finish("failed", str(error))
                return
        with contextlib.suppress(TrainingError, LearnerLost):
            self._crew.halt("failed", hurry=lambda: True)
        with contextlib.suppress(WriteError):
            self._conclude("failed", str(error))

    def _conclude(self, reason: str, error: str | None) -> None:
        self._recorder.conclude(reason, error)
        self._release()

    def _release(self) -> None:
        self._finished = True
        self._resources.close()


def _retried(config: Config, action: Callable[[], T]) -> T:
    """Before the first checkpoint there is nothing to restore, so a lost learner means only another try."""
    for _ in range(config.max_failures):
        with contextlib.suppress(LearnerLost):
            return action()
    try:
        return action()
    except LearnerLost as loss:
        raise TrainingError(f"the learner was lost {config.max_failures + 1} time(s) in a row: {loss}.") from None
