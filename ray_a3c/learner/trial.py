"""The episodes by which held weights are judged."""

import math
from collections import Counter
from collections.abc import Collection
from statistics import fmean

from ray_a3c.messages import RolloutStats, WorkerId

MOST_EPISODES = 100
FEWEST_EPISODES = 20
CHEAP_STEPS = 50_000
"""Between those two counts, a trial has as many episodes as fit in these steps, or in a tenth of the run's."""


class Trial:
    """The next whole episodes of some envs, all chosen before they begin, so that short ones are not favoured."""

    def __init__(self, env_steps: int, length_mean: float) -> None:
        affordable = max(CHEAP_STEPS, env_steps / 10) / max(length_mean, 1)
        self._episodes = int(min(max(affordable, FEWEST_EPISODES), MOST_EPISODES))
        self._envs_per_worker = 1
        self._ended: Counter[tuple[WorkerId, int]] = Counter()
        self._returns: dict[tuple[WorkerId, int], list[float]] = {}

    def add(self, rollout: RolloutStats) -> None:
        self._envs_per_worker = rollout.envs
        for _, episode in rollout.episodes:
            env = rollout.worker, episode.row
            self._ended[env] += 1
            if 1 < self._ended[env] <= 1 + self._episodes:  # the first began before the trial
                self._returns.setdefault(env, []).append(episode.return_)

    def mean(self, workers: Collection[WorkerId]) -> float | None:
        """The mean return, or None while an episode is missing. Those of a worker that was lost are left out."""
        rows = range(min(self._envs_per_worker, MOST_EPISODES))
        envs = [(worker, row) for worker in sorted(workers)[:MOST_EPISODES] for row in rows][:MOST_EPISODES]
        returns = []
        for place, env in enumerate(envs):
            share = max(1, math.ceil((self._episodes - place) / len(envs)))
            if len(own := self._returns.get(env, [])) < share:
                return None
            returns += own[:share]
        return fmean(returns) if returns else None
