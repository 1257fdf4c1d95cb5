"""Choosing the best policy by the training reports. With `eval_steps`, held-out evaluation chooses it instead."""

from collections.abc import Callable

from ray_a3c.config import Config
from ray_a3c.learner.state import WINDOW
from ray_a3c.messages import Report
from ray_a3c.models.saved_policy import PolicyState

RATED = WINDOW + 1
"""A rating outranks any mean return, which in self-play says nothing about skill."""


class BestPolicy:
    """Keeps the best policy. Ranks are [episodes in the mean, mean], so a lucky first episode does not stay best."""

    def __init__(self, config: Config, rank: list[float] | None) -> None:
        was_rated = rank is not None and rank[0] == RATED
        is_outdated = config.eval_steps or (was_rated and not config.past_opponents)
        self.rank = None if is_outdated else rank
        self._unsaved: PolicyState | None = None

    def consider(self, report: Report, policy: Callable[[], PolicyState]) -> None:
        if report["return_mean"] is None:
            return
        by_return = [min(report["episodes"], WINDOW), report["return_mean"]]
        rank = by_return if report.get("elo") is None else [RATED, report["elo"]]
        if self.rank is None or rank >= self.rank:
            self.rank = rank
            self._unsaved = policy()

    def take(self) -> PolicyState | None:
        policy, self._unsaved = self._unsaved, None
        return policy
