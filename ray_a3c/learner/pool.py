"""The learner's past policies, for prioritised fictitious self-play (Vinyals et al. 2019), and their Elo ratings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ray_a3c.envs.agents import DRAW
from ray_a3c.models.saved_policy import PolicyState

CAPACITY = 16
UPDATES_BETWEEN = 50
FIRST_RATING = 1000.0
K_FACTOR = 4.0
SCORE_MEMORY = 30
"""A past policy's score is the mean of about this many of its latest games."""
LEAST_WEIGHT = 0.01
"""A beaten policy is still met at times, in case the way to beat it is forgotten."""


@dataclass
class PastPolicy:
    policy: PolicyState
    rating: float
    score: float = DRAW
    """Its share of the points against the current policy."""


@dataclass
class OpponentPool:
    """Past policies, by the version of their weights. Their ratings stay fixed, as a scale for the current one's."""

    rating: float = FIRST_RATING
    """That of the current policy."""
    decided: bool = False
    """Whether a game has had a winner, which never happens where the agents share their rewards."""
    members: dict[int, PastPolicy] = field(default_factory=dict)

    @property
    def elo(self) -> float | None:
        return self.rating if self.decided else None

    @property
    def chances(self) -> dict[int, float]:
        """By id, the chance of being drawn. It is higher for a policy that still wins."""
        weights = {number: member.score**2 + LEAST_WEIGHT for number, member in self.members.items()}
        total = sum(weights.values())
        return {number: weight / total for number, weight in weights.items()}

    def add_if_due(self, version: int, snapshot: Callable[[], PolicyState]) -> None:
        """Add the current policy every `UPDATES_BETWEEN` updates. In a full pool it replaces the weakest."""
        if self.members and version < max(self.members) + UPDATES_BETWEEN:
            return
        if len(self.members) >= CAPACITY:
            del self.members[min(self.members, key=lambda number: self.members[number].score)]
        self.members[version] = PastPolicy(snapshot(), self.rating)

    def rate(self, number: int, result: float) -> None:
        """Count a game in which the current policy got `result` points out of 1."""
        if (member := self.members.get(number)) is not None:
            expected = 1 / (1 + 10 ** ((member.rating - self.rating) / 400))
            self.rating += K_FACTOR * (result - expected)
            self.decided |= result != DRAW
            member.score += (1 - result - member.score) / SCORE_MEMORY

    def copy(self) -> "OpponentPool":
        return replace(self, members={number: replace(member) for number, member in self.members.items()})
