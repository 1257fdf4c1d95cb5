"""From a worker's envs to a batch, and to the statistics that it adds to the run's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from ray_a3c.algorithm.exploration import correlation_time
from ray_a3c.algorithm.objective import EpisodeSums, Objective
from ray_a3c.algorithm.rewards import OUTLIER_RATIO
from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs
from ray_a3c.messages import Reply, RolloutStats, WorkerId
from ray_a3c.models.network import Network
from ray_a3c.models.statistics import Moments, Statistics
from ray_a3c.worker.batches import Batch, PolicyBatch
from ray_a3c.worker.collector import Collector


class BatchMaker:
    """Turns one policy's rollouts into batches."""

    def __init__(self, network: Network, rows: int, warn: Callable[[str], None]) -> None:
        self._network = network
        self._warn = warn
        self._episode_sums = EpisodeSums(np.zeros(rows), np.zeros(rows))

    def lacks_statistics(self, known: Statistics, config: Config) -> bool:
        leaves = self._network.leaves_to_measure(known)
        return (config.normalize_rewards and not known.returns) or not known.observations.keys() >= set(leaves)

    def make(
        self, rollout: Rollout, objective: Objective, known: Statistics, episode_lengths: list[int]
    ) -> tuple[PolicyBatch, Statistics]:
        """Make a batch of a rollout that has a valid step, and measure its statistics."""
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


class Sampler:
    def __init__(self, envs: Envs, network: Network, worker: WorkerId, seed: int, device: torch.device) -> None:
        self._envs = envs
        self._network = network
        self._worker = worker
        self._collector = Collector(envs, network, np.random.default_rng([seed, *worker, 1]), device)
        self._maker = BatchMaker(network, envs.spec.count, envs.warn)
        self._known = Statistics()
        self._staggered = False

    def load(self, reply: Reply) -> None:
        (self._known,) = reply.statistics

    def needs_warm_up(self, config: Config) -> bool:
        return self._maker.lacks_statistics(self._known, config)

    def sample(self, objective: Objective, cut_short: Callable[[int], bool]) -> Batch:
        config = objective.config
        known = self._known
        self._network.set_statistics(known)
        self._stagger_once(config)
        correlation = correlation_time(config, known)
        # Correlated noise harms locomotion, even in one rollout, so it waits until rewards are known to be sparse.
        applied = correlation if known.positive_reward_rate else 0.0
        rollout, episodes, env_seconds = self._collector.collect(config.rollout_length, cut_short, applied)
        stats = RolloutStats(self._worker, int(rollout.valid.sum()), episodes, masked=rollout.masks is not None)
        if not stats.steps:
            return Batch({}, stats, env_seconds)
        batch, measured = self._maker.make(rollout, objective, known, [episode.length for _, episode in episodes])
        if correlation:
            positive = rollout.rewards[rollout.valid] > 0
            measured = replace(measured, positive_reward_rate=Moments.of(positive.astype(float)))
        return Batch({0: batch}, replace(stats, statistics=(measured,)), env_seconds)

    def _stagger_once(self, config: Config) -> None:
        """If all episodes have one length, cut each env's next one at random, so that a batch holds every phase."""
        lengths = self._known.episode_lengths
        if config.batch_size and lengths and lengths.count >= 4 and not self._staggered:
            self._staggered = True
            if not lengths.varies and lengths.mean > 2 * config.rollout_length:
                random = np.random.default_rng([config.seed, *self._worker, 2])
                self._envs.cut_at = random.integers(1, lengths.mean + 1, self._envs.spec.count)
