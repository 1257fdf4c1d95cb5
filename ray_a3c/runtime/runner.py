"""What the driver needs from whatever runs the workers and the learner."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ray_a3c.config import Config
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.learner.status import LearnerState, LearnerStatus
from ray_a3c.messages import Probe, RunSpec
from ray_a3c.models.saved_policy import PolicyState

if TYPE_CHECKING:
    from ray_a3c.learner.learner import Learner
    from ray_a3c.runtime.evaluation import Evaluator

Start = LearnerState | PolicyState | None
"""A learner to continue, a policy to warm-start from, or nothing."""
Action = Callable[["Learner"], object]
POLL_SECONDS = 0.25


class Runner(Protocol):
    """Runs the workers and the learner. After a method has raised `LearnerLost`, `start` builds a new learner."""

    config: Config
    """The settings that it was opened with, and the number of workers that it can have."""

    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Probe:
        """Have a worker build one env, to learn its spaces."""

    def useful_workers(self, spec: RunSpec) -> int:
        """For a run that does not name its workers: how many of those that fit would make it learn sooner."""

    def start(self, spec: RunSpec, start: Start) -> None:
        """Build the learner. Training begins with the first `poll`."""

    def poll(self, max_reports: int, wait: bool) -> LearnerStatus:
        """Let training go on until `max_reports` reports are unread, those that this call returns included.

        With `wait`, it returns at the next report, stop or pause, and at the latest after about `POLL_SECONDS`.
        """

    def checkpoint(self, final: bool = False) -> LearnerStatus:
        """The status, with the learner's state of the same instant. The `final` one follows `stop`."""

    def tell(self, action: Action) -> None:
        """Call `action` with the learner, in its process. Its replies take any new commands to the workers."""

    def evaluator(self, spec: RunSpec) -> "Evaluator":
        """What plays held-out episodes on `spec.source`. The caller closes it."""

    def stop(self, reason: str, hurry: Callable[[], bool]) -> None:
        """Let the workers push what they have and close their envs. `poll` starts them again."""

    def close(self) -> None:
        """End every process, without waiting."""
