"""What the learner tells the driver."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ray_a3c.learner.ledger import Ledger
from ray_a3c.learner.pool import OpponentPool
from ray_a3c.learner.state import TrainingState
from ray_a3c.messages import Report
from ray_a3c.models.saved_policy import PolicyState


@dataclass(frozen=True)
class LearnerState:
    """A copy of all that a learner needs to go on."""

    policy: PolicyState
    training: TrainingState
    ledger: Ledger
    pool: OpponentPool
    buffers: dict[str, dict[str, np.ndarray]]
    """By parameter: the optimiser's `momentum` and `squares`, and the mean of any `pending` gradients."""
    optimizer_steps: dict[str, int]
    pending_touched: list[str]
    pending_samples: int
    best_rank: list[float] | None
    device: str


class Snapshot(NamedTuple):
    """A report, and the policy of that instant, for held-out evaluation."""

    report: Report
    policy: PolicyState
    after_failure: bool = False


class CallResult(NamedTuple):
    """How a call to the envs went."""

    error: Exception | None


@dataclass
class LearnerStatus:
    """What has happened since the driver last asked. Its `state` agrees with its last episode and report."""

    episodes: list[tuple[int, float, int, float, int]] = field(default_factory=list)
    """Rows of episodes.csv."""
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    stop_reason: str | None = None
    paused: bool = False
    call_result: CallResult | None = None
    state: LearnerState | None = None
    """Only when the driver asks for a checkpoint."""
    best: PolicyState | None = None
    """With a `state`, the best policy, if that has changed since the last one."""
