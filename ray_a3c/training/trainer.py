"""Training: in one call, or one report at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.inference.loading import saved_policy
from ray_a3c.messages import Report
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import RunDir, recent_configs, run_key, savers
from ray_a3c.runs.settings import saved_settings
from ray_a3c.runs.tables import PROGRESS, last_row
from ray_a3c.runtime.runner import Runner
from ray_a3c.runtime.signals import Interrupts
from ray_a3c.training import resolve
from ray_a3c.training.callbacks import Callback, Callbacks
from ray_a3c.training.driver import Driver, OpenRunner
from ray_a3c.training.steering import checked_arguments

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy


_STOP_RULES = ("total_steps", "max_seconds", "stop_return", "stop_eval", "eval_patience")


@contextlib.contextmanager
def open_runner(config: Config, interrupted: Callable[[], bool]) -> Iterator[Runner]:
    """Open the runner that `config` asks for. Ray and torch are imported only if it needs them."""
    if config.workers == 0:
        from ray_a3c.runtime.serial import SerialRunner

        with contextlib.closing(SerialRunner(config, interrupted)) as serial:
            yield serial
        return

    from ray_a3c.runtime.cluster.placement import Cluster
    from ray_a3c.runtime.cluster.session import ray_session
    from ray_a3c.runtime.ray_runner import RayRunner

    with (
        ray_session(config.address),
        contextlib.closing(RayRunner(config, Cluster(config.mode, interrupted))) as runner,
    ):
        yield runner


class Trainer:
    """A run, one report at a time. Use it in a `with` block: leaving that saves and stops it.

    With `resume`, a run that `config.run_dir` already holds is continued. `callbacks` follow those of `config`.
    """

    _open_runner: OpenRunner = staticmethod(open_runner)
    _pause_at_reports = False

    def __init__(self, config: Config, *, resume: bool = False, callbacks: Iterable[Callback] = ()) -> None:
        if not isinstance(config, Config):
            raise ConfigError(f"expected a Config, such as Config(env='CartPole-v1'), not {config!r}.")
        run = resolve.before_start(config, resume)
        self._callbacks = Callbacks([*run.callbacks, *callbacks])
        self._free_in_thread: int | None = threading.get_ident()
        self._interrupts = interrupts = Interrupts()
        self._driver = Driver(lambda: interrupts.received is not None, self._pause_at_reports)
        try:
            interrupts.install()
            self._driver.open(run, self._open_runner)
        except BaseException:
            self._driver.close()
            raise
        finally:
            interrupts.uninstall()
        key = run_key(self.run_dir)
        recent_configs.append((key, self.config))
        if not self._driver.finished:
            savers[key] = self._save_if_free
            self._driver.resources.callback(savers.pop, key)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._callbacks.start(self)
            on_failure.pop_all()
        self._end_callbacks()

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
        """The run as of its last checkpoint, as in summary.json."""
        return dict(self._driver.recorder.summary)

    @property
    def state(self) -> dict[str, Any]:
        """A small dict of your own, in JSON's types. Each checkpoint saves it, and a resume brings it back."""
        return self._driver.steering.state

    def step(self) -> Report:
        """Train to the next report, a row of progress.csv, and return it. Ray's workers run a few reports ahead."""
        self._require_running()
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
        """Change settings such as `lr` or `entropy_coef`. Each worker takes them up with its next gradient."""
        config = resolve.changed(self.config, settings)
        if any(getattr(config, key) != getattr(self.config, key) for key in _STOP_RULES):
            self._require_running()  # any other change has nothing left to act on
        self._unless_finished(self._driver.set, config, {key: getattr(config, key) for key in settings})

    def call_envs(self, name: str, /, *args: Any) -> None:
        """Call this method of every training env now, and of each one built later, after a resume too.

        The newest call of a name replaces earlier ones. An error that an env raises is raised here.
        """
        error = self._unless_finished(self._driver.call_envs, name, checked_arguments(name, args))
        if error is not None:
            raise error

    def log(self, /, **numbers: float) -> None:
        """Give the columns `custom/NAME` these values, from the next report on."""
        self._unless_finished(self._driver.log, self._driver.steering.log(numbers))

    def policy(self, seed: int | None = None, *, agent: str | None = None) -> "Policy":
        """The current policy, as `load_policy` would give it. Training on does not change it."""
        self.checkpoint(keep=False)
        return saved_policy(self.config, Checkpoints(self.run_dir).load("last")).policy(agent, seed)

    def checkpoint(self, *, keep: bool = True) -> None:
        """Save a checkpoint now. With `keep` it stays for good, and otherwise until there are three newer ones."""
        self._driver.steering.accept_state()
        self._unless_finished(self._driver.checkpoint, keep)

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

    def _require_running(self) -> None:
        if self.done:
            raise TrainingError("this run has stopped. To train on, resume it.")

    def _unless_finished(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if self._driver.finished:
            return None
        with self._guarded():
            return action(*arguments)

    def _save_if_free(self) -> None:
        """Save a checkpoint, unless another thread asks, or an env in the middle of a step."""
        if self._free_in_thread == threading.get_ident():
            self.checkpoint(keep=False)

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
        """Put a first signal off until the block ends, and end the run at an error. A second signal saves nothing."""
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
    """What `train` and `resume` return. `summary` is the content of summary.json."""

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
