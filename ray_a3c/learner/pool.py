"""The learner's past policies, for prioritised fictitious self-play (Vinyals et al. 2019), and their Elo ratings."""

from collections.abc import Callable
from dataclasses import dataclass

from ray_a3c.envs.agents import DRAW
from ray_a3c.messages import Checkpoint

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
    policy: Checkpoint
    rating: float
    score: float = DRAW
    """Its share of the points against the current policy."""


class OpponentPool:
    """A policy's id is the version of its weights. Its rating stands still, so that the current one has a scale."""

    def __init__(self, saved: Checkpoint | None) -> None:
        record = saved.record.get("pool", {}) if saved else {}
        self._rating: float = record.get("rating", FIRST_RATING)
        self._decided: bool = record.get("decided", False)
        self._members: dict[int, PastPolicy] = {}
        for number, rating, score in record.get("members", ()):
            assert saved is not None
            policy = Checkpoint(saved.group(f"pool/{number}/"), {"masked": saved.record["masked"]})
            self._members[number] = PastPolicy(policy, rating, score)

    @property
    def elo(self) -> float | None:
        """None until a game has had a winner, which never happens where the agents share their rewards."""
        return self._rating if self._decided else None

    @property
    def chances(self) -> dict[int, float]:
        """By id, the chance of being drawn. It is higher for a policy that still wins."""
        weights = {number: member.score**2 + LEAST_WEIGHT for number, member in self._members.items()}
        total = sum(weights.values())
        return {number: weight / total for number, weight in weights.items()}

    def policy(self, number: int) -> Checkpoint:
        return self._members[number].policy if number in self._members else Checkpoint({}, {})

    def add_if_due(self, version: int, snapshot: Callable[[], Checkpoint]) -> None:
        """When the pool is full, the policy that is beaten most often makes room."""
        if self._members and version < max(self._members) + UPDATES_BETWEEN:
            return
        if len(self._members) >= CAPACITY:
            del self._members[min(self._members, key=lambda number: self._members[number].score)]
        self._members[version] = PastPolicy(snapshot(), self._rating)

    def rate(self, number: int, result: float) -> None:
        """Count a game in which the current policy got `result` points out of 1."""
        if (member := self._members.get(number)) is not None:
            expected = 1 / (1 + 10 ** ((member.rating - self._rating) / 400))
            self._rating += K_FACTOR * (result - expected)
            self._decided |= result != DRAW
            member.score += (1 - result - member.score) / SCORE_MEMORY

    def checkpoint(self) -> Checkpoint:
        """What the pool adds to the learner's."""
        if not self._members:
            return Checkpoint({}, {})
        members = self._members.items()
        arrays = {
            f"pool/{number}/{name}": array for number, each in members for name, array in each.policy.arrays.items()
        }
        ratings = [[number, member.rating, member.score] for number, member in members]
        return Checkpoint(arrays, {"pool": {"rating": self._rating, "decided": self._decided, "members": ratings}})
