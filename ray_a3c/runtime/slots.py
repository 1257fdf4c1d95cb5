"""A worker's place in the run, whichever process fills it."""

import enum
from dataclasses import dataclass
from typing import Any

from ray_a3c.rl.messages import Sender
from ray_a3c.runtime.processes import Process


class Phase(enum.Enum):
    PLACING = enum.auto()
    LOADING = enum.auto()
    READY = enum.auto()
    BUSY = enum.auto()
    DONE = enum.auto()


@dataclass
class Slot:
    index: int
    actor: Any = None
    phase: Phase = Phase.PLACING
    call: Any = None
    """The actor's call that ends this phase."""
    result: Any = None
    process: Process | None = None
    incarnation: int = -1
    failures: int = 0

    @property
    def sender(self) -> Sender:
        return Sender(self.index, self.incarnation)
