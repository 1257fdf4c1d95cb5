"""From one policy's rollouts to its batches, and to the statistics that they add to the run's."""

from collections.abc import Callable

import numpy as np

from ray_a3c.algorithm.objective import EpisodeSums, Objective
from ray_a3c.algorithm.rewards import OUTLIER_RATIO
from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.config import Config
from ray_a3c.models.moments import Moments
from ray_a3c.models.network import Network
from ray_a3c.models.statistics import Statistics
from ray_a3c.worker.batches import PolicyBatch


class BatchMaker:
    def __init__(self, network: Network, rows: int, warn: Callable[[str], None]) -> None:
        self._network = network
        self._warn = warn
        self._episode_sums = EpisodeSums(np.zeros(rows), np.zeros(rows))

    def lacks_statistics(self, known: Statistics, config: Config) -> bool:
        """Whether a normaliser has seen no data yet."""
        leaves = self._network.leaves_to_measure(known)
        return (config.normalize_rewards and not known.returns) or not known.observations.keys() >= set(leaves)

    def make(
        self, rollout: Rollout, objective: Objective, known: Statistics, episode_lengths: list[int]
    ) -> tuple[PolicyBatch, Statistics]:
        """The rollout must have a valid step."""
        events = Statistics(
            episode_lengths=Moments.of(np.array(episode_lengths)) if episode_lengths else None,
            termination_seen=bool(rollout.terminated.any()),
            reward_variation_seen=known.reward_variation_seen or Moments.of(rollout.rewards[rollout.valid]).varies,
        )
        may_centre = self._network.elapsed_head is not None
        experience = objective.experience(rollout, known + events, self._episode_sums, may_centre)
        self._episode_sums = experience.episode_sums
        if experience.has_outliers:
            self._warn(
                f"a reward over {OUTLIER_RATIO:,.0f} times the usual size was clipped for training. Reported returns "
                "keep it. If such rewards are meant, scale them down, or scale the others up."
            )
        observed = self._network.measure(rollout.observations, rollout.valid, known)
        return PolicyBatch(experience, self._network), events + experience.measured + observed
