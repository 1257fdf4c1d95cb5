"""What an evaluation found, and how two of them differ."""

import math
from dataclasses import dataclass, field
from statistics import fmean, stdev

from ray_a3c.analysis.intervals import student_95
from ray_a3c.errors import ConfigError, did_you_mean


@dataclass(frozen=True)
class Difference:
    """The mean of the paired differences, with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. Lists have an entry for each episode."""

    returns: list[float]
    return_mean: float
    return_std: float
    lengths: list[int]
    capped: int
    """How many of the episodes `max_steps` ended."""
    infos: dict[str, list[float | None]] = field(default_factory=dict)
    """By name, the number in each episode's last `info`, or None for an episode that gave none."""
    env_steps: int | None = None
    """Those of the checkpoint that was opened."""
    seed: int = 0
    agent_returns: dict[str, float] = field(default_factory=dict)
    """Each agent's mean return. Against an opponent, over the games in which the policy played that agent."""
    wins: int | None = None
    """Against an opponent, the games in which the policy earned more than it."""
    draws: int | None = None
    losses: int | None = None

    def difference(self, other: "Evaluation", info: str | None = None) -> Difference:
        """This evaluation's returns, or its numbers named `info`, minus the other's, with Student's paired interval."""
        if (self.seed, len(self.returns)) != (other.seed, len(other.returns)):
            raise ConfigError("a paired difference needs two evaluations with the same seed and number of episodes.")
        if info is not None and not (info in self.infos and info in other.infos):
            raise ConfigError(f"not both evaluations have the info '{info}'.{did_you_mean(info, self.infos)}")
        ours, theirs = (result.returns if info is None else result.infos[info] for result in (self, other))
        gaps = [a - b for a, b in zip(ours, theirs, strict=True) if a is not None and b is not None]
        if len(gaps) < 2:
            raise ConfigError("an interval needs 2 or more episodes that both evaluations have a value for.")
        mean = fmean(gaps)
        margin = student_95(len(gaps) - 1) * stdev(gaps) / math.sqrt(len(gaps))
        return Difference(mean, mean - margin, mean + margin)
