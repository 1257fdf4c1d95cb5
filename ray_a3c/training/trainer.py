"""Training: in one call, or one report at a time."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.inference.loading import saved_policy
from ray_a3c.messages import Report
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import RunDir
from ray_a3c.runs.live import saved_on_demand
from ray_a3c.runs.settings import saved_settings
from ray_a3c.runs.tables import PROGRESS, last_row
from ray_a3c.runtime.opening import open_runner
from ray_a3c.runtime.signals import Interrupts
from ray_a3c.training import resolve
from ray_a3c.training.callbacks import Callback, Callbacks
from ray_a3c.training.driver import Driver, OpenRunner
from ray_a3c.training.steering import checked_arguments

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy


class Trainer:
    """A run, one report at a time. Use it in a `with` block: leaving that saves and stops it.

    With `resume`, a run that `config.run_dir` already holds is continued. `callbacks` follow those of `config`.
    """

    def __init__(self, config: Config, *, resume: bool = False, callbacks: Iterable[Callback] = ()) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"expected a Config, such as Config(env='CartPole-v1'), not {config!r}.")
        self._open(config, resume, open_runner, pause_at_reports=False, callbacks=callbacks)

    @property
    def config(self) -> Config:
        """Every setting, as resolved."""
        return self._driver.spec.config

    @property
    def run_dir(self) -> Path:
        return self._driver.spec.run_dir

    @property
    def done(self) -> bool:
        """Whether the run has stopped, and `step` has returned every report."""
        return self._driver.finished and not self._driver.reports

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json: the run as of its last checkpoint."""
        return dict(self._driver.recorder.summary)

    @property
    def state(self) -> dict[str, Any]:
        """A small dict of your own, in JSON's types. Each checkpoint saves it, and a resume brings it back."""
        return self._driver.steering.state

    def step(self) -> Report:
        """The next report, a row of progress.csv. Ray's workers train on meanwhile, for a few reports at most."""
        if self.done:
            raise TrainingError("this run has stopped. To train on, resume it.")
        driver = self._driver
        driver.steering.accept_state()
        with self._guarded():
            while not driver.finished:
                driver.advance()
                if driver.reports and self._interrupts.received is None:
                    break
        if not driver.reports:
            return last_row(self.run_dir / PROGRESS)
        report = driver.next_report()
        if self._callbacks.report(report):
            self._stop("callback")
        self._end_callbacks()
        return report

    def set(self, **settings: Any) -> None:
        """Change settings such as `lr` or `entropy_coef`. Each worker takes them up with its next rollout."""
        config = resolve.changed(self.config, settings)
        if self.done:
            raise TrainingError("this run has stopped. To train on, resume it.")
        if not self._driver.finished:
            with self._guarded():
                self._driver.set(config, {key: getattr(config, key) for key in settings})

    def call_envs(self, name: str, /, *args: Any) -> None:
        """Call this method of every training env now, and of each one built later, after a resume too.

        The newest call of a name replaces earlier ones. An error that an env raises is raised here.
        """
        arguments = checked_arguments(name, args)
        if not self._driver.finished:
            with self._guarded():
                error = self._driver.call_envs(name, arguments)
            if error is not None:
                raise error

    def log(self, /, **numbers: float) -> None:
        """Give the columns `custom/NAME` these values, from the next report on."""
        changed = self._driver.steering.log(numbers)
        if not self._driver.finished:
            with self._guarded():
                self._driver.log(changed)

    def policy(self, seed: int | None = None, *, agent: str | None = None) -> "Policy":
        """The current policy, as `load_policy` would give it. Training on does not change it."""
        self.checkpoint()
        return saved_policy(self.config, Checkpoints(self.run_dir).load("last")).policy(agent, seed)

    def checkpoint(self) -> None:
        """Save a checkpoint now, besides those that `checkpoint_seconds` brings."""
        self._driver.steering.accept_state()
        if not self._driver.finished:
            with self._guarded():
                self._driver.checkpoint()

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
            interrupted = isinstance(error, KeyboardInterrupt | SystemExit)
            self._stop("interrupted" if interrupted else "closed", catch_up=error is None)
        finally:
            self._interrupts.uninstall()

    def _open(
        self,
        config: Config,
        resume: bool,
        open_runner: OpenRunner,
        pause_at_reports: bool,
        callbacks: Iterable[Callback] = (),
    ) -> None:
        run = resolve.before_start(config, resume)
        self._callbacks = Callbacks([*run.callbacks, *callbacks])
        self._free_in_thread: int | None = threading.get_ident()
        self._interrupts = interrupts = Interrupts()
        self._driver = Driver(lambda: interrupts.received is not None, pause_at_reports)
        try:
            interrupts.install()
            self._driver.open(run, open_runner)
        except BaseException:
            self._driver.close()
            raise
        finally:
            interrupts.uninstall()
        self._driver.while_open(saved_on_demand(self.run_dir, self._save_if_free))
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._callbacks.start(self)
            on_failure.pop_all()
        self._end_callbacks()

    def _save_if_free(self) -> None:
        """Another thread, or an env in the middle of a step, gets the last checkpoint as it is."""
        if self._free_in_thread == threading.get_ident():
            self.checkpoint()

    def _end_callbacks(self) -> None:
        if self.done and self.summary.get("stop_reason"):  # after a second signal there is none, and nothing may wait
            self._callbacks.end(self)

    def _stop(self, reason: str, catch_up: bool = True) -> None:
        with self._guarded():
            if catch_up:
                self._driver.catch_up()
            if not self._driver.finished:
                self._driver.end(reason)
            self._driver.reports.clear()

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """A first signal waits for the end of the block. An error ends the run, and a second signal saves nothing."""
        with self._interrupts.deferred():
            try:
                self._free_in_thread = None
                yield
            except BaseException as error:
                try:
                    if isinstance(error, Exception) and not self._driver.finished:
                        self._driver.end("failed", error)
                finally:
                    self._driver.close()
                    self._driver.reports.clear()
                raise
            finally:
                self._free_in_thread = threading.get_ident()
                if self._interrupts.received is not None and self._driver.finished:
                    self._driver.reports.clear()
                self._end_callbacks()


@dataclass(frozen=True)
class Result:
    run_dir: Path
    summary: dict[str, Any]


def train(config: Config, callbacks: Iterable[Callback] = (), *, resume: bool = False) -> Result:
    """Train until a stop is reached. Each callback gets every report, and stops the run by returning True.

    With `resume`, a run that `config.run_dir` already holds is continued.
    """
    with Trainer(config, resume=resume, callbacks=callbacks) as trainer:
        while not trainer.done:
            trainer.step()
    return Result(trainer.run_dir, trainer.summary)


def resume(run_dir: RunDir, callbacks: Iterable[Callback] = (), **changes: Any) -> Result:
    """Continue a run from its last whole checkpoint, with any settings that may change."""
    return train(resume_config(run_dir, changes), callbacks, resume=True)


def resume_config(run_dir: RunDir, changes: dict[str, Any]) -> Config:
    return Config(**{"env": saved_settings(run_dir)["env"], **changes, "run_dir": run_dir})
