"""What the trainer asks of whoever does the work."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ray_a3c.config import Config
from ray_a3c.envs.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.rl.messages import News, Setup, State

POLL_SECONDS = 0.25


class LearnerLost(Exception):
    """The learner died or stopped answering. `start` gives the crew a new one."""


class Crew(Protocol):
    def probe(self, config: Config, source: EnvSource, run_dir: Path) -> Spaces:
        """Have a worker build one env, to learn its spaces."""

    def start(self, setup: Setup, state: State | None) -> None:
        """Build the learner, from `state` if there is one. Training waits for `advance`."""

    def advance(self) -> News:
        """Train until a report or a stop, but for little more than `POLL_SECONDS`."""

    def news(self, last: bool = False) -> News:
        """The news, with the learner's state at that same instant."""

    def halt(self, reason: str, hurry: Callable[[], bool]) -> None:
        """Let the workers hand in what they have and close their envs. `advance` starts them again."""

    def close(self) -> None:
        """End every process, without waiting."""
