"""What passes between the workers, the learner and the driver. Messages hold host arrays, never tensors."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs, Episode
from ray_a3c.envs.sources.source import EnvSource
from ray_a3c.envs.spaces import Spaces
from ray_a3c.memory import usable_memory
from ray_a3c.models.saved_policy import AnyPolicy
from ray_a3c.models.spec import NetworkSpec
from ray_a3c.models.statistics import Statistics

Report = dict[str, Any]
"""A row of progress.csv."""


@dataclass(frozen=True)
class EnvCall:
    """A method that the user wants called on every training env."""

    number: int
    name: str
    arguments: tuple[Any, ...]
    awaiting_result: bool = False
    """Whether the user is waiting to hear if it raises. Any other call that raises fails the worker."""


@dataclass(frozen=True)
class RunSpec:
    """Everything that a worker or a learner is built from."""

    config: Config
    source: EnvSource
    network: NetworkSpec
    run_dir: Path
    opponent: AnyPolicy | None = None
    calls: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """By method name, oldest first, the arguments of the calls that every env is to get."""
    first_second: float = 0.0
    """The time on the run's clock from which `max_seconds` counts."""


class Probe(NamedTuple):
    """What building the first env showed."""

    spaces: Spaces
    envs: int
    """Above 1 for a vector env of a fixed size."""
    time_limit: int | None = None
    """The steps after which the env says that it ends an episode."""
    memory: float = math.inf
    """The bytes that the worker's machine has."""

    @staticmethod
    def of(envs: Envs) -> "Probe":
        return Probe(envs.spaces, envs.spec.count, envs.time_limit, usable_memory())


class WorkerId(NamedTuple):
    index: int  # type: ignore[assignment]
    incarnation: int
    """It rises each time that the worker is restarted."""


@dataclass(frozen=True)
class RolloutStats:
    """What happened in a worker's envs since its last push. It counts once, whatever becomes of the gradient."""

    worker: WorkerId
    steps: int = 0
    episodes: list[tuple[int, Episode]] = field(default_factory=list)
    """Each episode, with the number of these `steps` that had been taken when it ended."""
    statistics: tuple[Statistics | None, ...] = ()
    """For each policy, those that the run does not have yet."""
    faults: list[str] = field(default_factory=list)
    masked: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    """The worker's time in each phase since its last push."""
    warnings: list[str] = field(default_factory=list)
    trial: int | None = None
    """The `Pace.trial` under which all these steps were taken."""
    envs: int = 1
    """How many the worker has."""

    @property
    def workers(self) -> set[WorkerId]:
        return {self.worker}


@dataclass(frozen=True)
class GradientInfo:
    """What the ledger and the reports need to know about one worker's gradient."""

    sequence: int
    """The worker's own count of its gradients, from 1."""
    version: int
    """The version of the weights at which it was computed."""
    samples: int
    rollout: RolloutStats
    metrics: dict[str, float] = field(default_factory=dict)
    rollouts: int = 1
    """Its size: it has as many samples as so many of the worker's rollouts."""
    noise: float | None = None
    """The squared norm of its noise, if that was measured."""


@dataclass(frozen=True)
class Gradient:
    """The mean gradient over the samples of one or more workers. It is a value: nothing writes to it later."""

    values: np.ndarray
    touched: np.ndarray
    """For each parameter, whether the loss depended on it."""
    infos: tuple[GradientInfo, ...]
    lost: bool = False
    """The values did not reach the workers that were to apply them."""

    @property
    def workers(self) -> set[WorkerId]:
        return {info.rollout.worker for info in self.infos}

    @property
    def samples(self) -> int:
        return sum(info.samples for info in self.infos)

    @property
    def is_finite(self) -> bool:
        """Whether its squared norm is finite. An overflow there would overflow the optimiser's second moments too."""
        with np.errstate(all="ignore"):
            return bool(np.isfinite(self.values @ self.values))

    def without_values(self, lost: bool = False) -> "Gradient":
        """Replace the values by one number, which is finite if they are, for a learner that only keeps the ledger."""
        return replace(self, values=np.array([0 if self.is_finite else np.nan], np.float32), lost=lost)


Push = Gradient | RolloutStats
"""A rollout that only warms up the normalisers is pushed without a gradient."""


@dataclass(frozen=True)
class Commands:
    """All that the driver has told the run since it started, so that a new worker needs only the newest version."""

    version: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    calls: tuple[EnvCall, ...] = ()


class Versions(NamedTuple):
    """What the sender of a push has already, and the reply can leave out."""

    weights: int = -1
    commands: int = -1


@dataclass(frozen=True)
class Group:
    """The ranks of `allreduce`, and the address of their rendezvous store."""

    generation: int
    ranks: tuple[WorkerId, ...]
    store: tuple[str, int]


class Pace(NamedTuple):
    """How experience is used at this stage of the run. Sizes are counted in a worker's rollouts."""

    window: int = 1
    """How far back a worker draws."""
    rollouts: int = 1
    """The size of each gradient."""
    batch: int = 1
    """The size of an update of `a3c`."""
    trial: int | None = None
    """While the weights are held to prove `stop_return`: the trial's id. Workers then only play."""


@dataclass(frozen=True)
class Reply:
    """The learner's answer to a push."""

    version: int
    weights: np.ndarray | None
    statistics: tuple[Statistics, ...]
    stop: bool
    pace: Pace = field(default_factory=Pace)
    commands: Commands | None = None
    lr: float | None = None
    """In modes whose workers make the updates: the learning rate for the pushed gradient, or None to drop it."""
    group: Group | None = None
    opponents: dict[int, float] | None = None
    """In self-play, the chance of each past policy by id. A worker fetches one when it first draws it."""

    def newer_than(self, known: Versions) -> "Reply":
        weights = self.weights if self.version != known.weights else None
        commands = self.commands if self.commands and self.commands.version > known.commands else None
        return replace(self, weights=weights, commands=commands)
