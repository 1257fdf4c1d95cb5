"""What the driver needs from whatever runs the workers and the learner."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ray_a3c.config import Config
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.messages import Checkpoint, EnvCall, LearnerStatus, Probe, RunSpec

if TYPE_CHECKING:
    from ray_a3c.runtime.evaluation import Evaluator

POLL_SECONDS = 0.25


class Runner(Protocol):
    """A method that needs the learner may raise `LearnerLost`. `start` then builds a new one."""

    config: Config
    """The settings that it was opened with, and the number of workers that it can have."""

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Probe:
        """Have a worker build one env, to learn its spaces."""

    def useful_workers(self, spec: RunSpec) -> int:
        """For a run that does not name its workers: how many of those that fit would make it learn sooner."""

    def start(self, spec: RunSpec, checkpoint: Checkpoint | None) -> None:
        """Build the learner. Training begins with the first `poll`."""

    def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        """Let training go on until `max_reports` reports are unread, those that this call returns included.

        With `wait`, it returns at the next report, stop or pause, and at the latest after about `POLL_SECONDS`.
        """

    def checkpoint(self, final: bool = False) -> LearnerStatus:
        """The status, with a checkpoint of the same instant. The `final` one follows `stop`."""

    def change(self, settings: dict[str, Any]) -> None:
        """Change settings in the learner, whose replies take them to every worker."""

    def call_envs(self, calls: tuple[EnvCall, ...]) -> None:
        """Replace the calls that every env is to have had. A later status has the answer to one that is on trial."""

    def evaluator(self, spec: RunSpec) -> "Evaluator":
        """What plays held-out episodes on `spec.source`. The caller closes it."""

    def stop(self, reason: str, hurry: Callable[[], bool]) -> None:
        """Let the workers push what they have and close their envs. `poll` starts them again."""

    def close(self) -> None:
        """End every process, without waiting."""


@contextlib.contextmanager
def open_runner(config: Config, interrupted: Callable[[], bool]) -> Iterator[Runner]:
    """The runner that `config` asks for. Ray and torch are imported only if it needs them."""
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
