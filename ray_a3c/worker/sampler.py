"""From a worker's envs to a batch: acting, scaling the rewards, and measuring what the normalisers need."""

from collections.abc import Callable

import numpy as np
import torch

from ray_a3c.algorithm import recipe
from ray_a3c.algorithm.exploration import PAID, noise_memory
from ray_a3c.algorithm.rewards import RewardScaler
from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs
from ray_a3c.learner.state import SIGNAL
from ray_a3c.messages import Reply, RolloutStats, WorkerId
from ray_a3c.models.moments import Moments, Statistics, merged
from ray_a3c.models.network import Network
from ray_a3c.models.value_units import LENGTH, RETURN, TERMINATED
from ray_a3c.worker.batches import Batch
from ray_a3c.worker.rollouts import Collector, Rollout


class Sampler:
    def __init__(self, envs: Envs, network: Network, worker: WorkerId, seed: int, device: torch.device) -> None:
        self._envs = envs
        self._network = network
        self._worker = worker
        self._collector = Collector(envs, network, np.random.default_rng([seed, *worker, 1]), device)
        self._rewards = RewardScaler(envs.spec.count, envs.warn, may_centre=network.spent_head is not None)
        self._statistics: Statistics = {}
        self._staggered = False

    def load(self, reply: Reply) -> None:
        self._statistics = reply.statistics

    def needs_warm_up(self, config: Config) -> bool:
        return lacks_statistics(self._network, self._statistics, config)

    def sample(self, config: Config, cut_short: Callable[[int], bool]) -> Batch:
        self._network.set_statistics(self._statistics)
        self._stagger_once(config)
        memory = noise_memory(config, self._statistics)
        # Not before the rewards are known: even one rollout of drift topples a runner, which then learns a worse gait.
        rollout = self._collector.collect(config.rollout_length, cut_short, memory if PAID in self._statistics else 0.0)
        ends = self._episode_ends(rollout) if rollout.episodes and config.recipe > 1 else {}
        batch = make_batch(rollout, self._network, self._rewards, merged(self._statistics, ends), config, self._worker)
        batch.stats.moments |= ends
        if memory and batch.samples:
            batch.stats.moments[PAID] = Moments.of((rollout.rewards[rollout.valid] > 0).astype(float))
        return batch

    def _episode_ends(self, rollout: Rollout) -> Statistics:
        ends = {LENGTH: Moments.of(np.array([episode.length for _, episode in rollout.episodes]))}
        if TERMINATED not in self._statistics and rollout.terminated.any():  # only its presence counts
            ends[TERMINATED] = Moments.of(np.ones(1))
        return ends

    def _stagger_once(self, config: Config) -> None:
        """Episodes of one length would keep every env at the same moment, and so every batch."""
        lengths = self._statistics.get(LENGTH)
        if recipe.STAGGER and lengths and lengths.count >= 4 and not self._staggered:
            self._staggered = True
            if not lengths.varies and lengths.mean > 2 * config.rollout_length:
                random = np.random.default_rng([config.seed, *self._worker, 2])
                self._envs.cut_at = random.integers(1, lengths.mean + 1, self._envs.spec.count)


def lacks_statistics(network: Network, known: Statistics, config: Config) -> bool:
    needed = [*network.wanted_statistics(known), *[RETURN] * config.normalize_rewards]
    return any(name not in known for name in needed)


def make_batch(
    rollout: Rollout, network: Network, scaler: RewardScaler, known: Statistics, config: Config, worker: WorkerId
) -> Batch:
    rewards, moments = scaler.scale(rollout, known, config)
    if steps := int(rollout.valid.sum()):
        moments |= network.measure(rollout.observations, rollout.valid, known)
        if config.demonstrations is not None and SIGNAL not in known and _has_signal(rollout):
            moments[SIGNAL] = Moments.of(np.ones(1))
    stats = RolloutStats(worker, steps, rollout.episodes, moments, masked=rollout.masks is not None)
    return Batch(rollout, rewards, stats, network, known)


def _has_signal(rollout: Rollout) -> bool:
    return bool(rollout.terminated.any()) or Moments.of(rollout.rewards[rollout.valid]).varies
