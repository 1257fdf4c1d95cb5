"""What passes between workers, the learner and the driver. It holds host arrays, never tensors."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ray_a3c.config import Config
from ray_a3c.envs.contract import Episode
from ray_a3c.envs.source import EnvSource
from ray_a3c.models.blueprint import Blueprint
from ray_a3c.models.moments import Statistics

Report = dict[str, Any]
"""A row of progress.csv."""


@dataclass(frozen=True)
class Setup:
    """All that a worker or a learner is built from."""

    config: Config
    source: EnvSource
    blueprint: Blueprint
    run_dir: Path


class Sender(NamedTuple):
    worker: int
    incarnation: int
    """Rises each time that this worker is started anew."""


@dataclass
class Experience:
    """What happened in the envs. It counts once, whatever becomes of the gradient that carries it."""

    sender: Sender
    steps: int = 0
    episodes: list[tuple[int, Episode]] = field(default_factory=list)
    """Each with the number of these steps that had been taken when it ended."""
    moments: Statistics = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    masked: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    """Where the worker's time went."""

    @property
    def senders(self) -> set[Sender]:
        return {self.sender}

    def without_values(self, lost: bool = False) -> "Experience":
        return self


@dataclass(frozen=True)
class Receipt:
    """One worker's gradient as the ledger knows it."""

    sequence: int
    """The sender's own count of its gradients, from 1."""
    version: int
    """Of the weights at which it was computed."""
    samples: int
    experience: Experience
    metrics: dict[str, float] = field(default_factory=dict)
    ends_rollout: bool = True

    @property
    def sender(self) -> Sender:
        return self.experience.sender


@dataclass(frozen=True)
class Gradient:
    """A mean over the samples of one or more receipts. It is a value: nothing writes to it later."""

    values: np.ndarray
    touched: np.ndarray
    """For each parameter, whether the loss depended on it."""
    receipts: tuple[Receipt, ...]
    lost: bool = False
    """The values did not reach those who were to apply them."""

    @property
    def senders(self) -> set[Sender]:
        return {receipt.sender for receipt in self.receipts}

    @property
    def samples(self) -> int:
        return sum(receipt.samples for receipt in self.receipts)

    @property
    def is_finite(self) -> bool:
        """A gradient whose norm overflows is not: it would do the same to the optimiser's squares."""
        with np.errstate(all="ignore"):
            return bool(np.isfinite(self.values @ self.values))

    def without_values(self, lost: bool = False) -> "Gradient":
        """For a hub that only keeps the books. One number stands in for the values, finite if they are."""
        return replace(self, values=np.array([0 if self.is_finite else np.nan], np.float32), lost=lost)


def average(gradients: list[Gradient]) -> Gradient:
    """Gradients add: the mean over all their samples, with all their receipts."""
    total = max(1, sum(gradient.samples for gradient in gradients))
    values = np.zeros_like(gradients[0].values)
    for gradient in gradients:
        values += gradient.values * (gradient.samples / total)
    touched = np.any([gradient.touched for gradient in gradients], axis=0)
    return Gradient(values, touched, tuple(receipt for gradient in gradients for receipt in gradient.receipts))


Push = Gradient | Experience
"""Bare experience is the rollout that warms up the normalisers."""


@dataclass(frozen=True)
class Group:
    """The ranks of `allreduce`, and where they meet."""

    generation: int
    ranks: tuple[Sender, ...]
    store: tuple[str, int]


@dataclass(frozen=True)
class Reply:
    """The answer to a push."""

    version: int
    weights: np.ndarray | None
    """None if the worker has this version already, or holds the weights itself."""
    statistics: Statistics
    stop: bool
    lr: float | None = None
    """Where workers make the updates: the rate at which to apply this push, or None to drop it."""
    group: Group | None = None


@dataclass
class State:
    """A learner, or its policy alone, in the two forms that a checkpoint file holds."""

    arrays: dict[str, np.ndarray]
    record: dict[str, Any]


@dataclass
class News:
    """What the driver has not yet heard."""

    episodes: list[tuple[int, float, int, float, int]] = field(default_factory=list)
    """Rows of episodes.csv."""
    faults: list[str] = field(default_factory=list)
    report: Report | None = None
    stop_reason: str | None = None
    state: State | None = None
    best: State | None = None
