"""A batch for each policy of a multi-agent run. Their losses add up to one gradient."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.rewards import RewardScaler
from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs, Episode
from ray_a3c.envs.multi_agent.adapter import MultiAgentEnvs
from ray_a3c.messages import Reply, RolloutStats, WorkerId
from ray_a3c.models.moments import Statistics
from ray_a3c.models.policy_set import PolicySet, as_statistics_of, statistics_of
from ray_a3c.worker.batches import Batch
from ray_a3c.worker.multi_agent.matchmaking import Matchmaker
from ray_a3c.worker.multi_agent.rollouts import MoveRecorder
from ray_a3c.worker.sampler import lacks_statistics, make_batch


@dataclass
class PolicyBatches:
    batches: dict[int, Batch]
    """By policy. One that has nothing to learn from is absent, and so its parameters are not touched."""
    stats: RolloutStats
    env_seconds: float

    @property
    def samples(self) -> int:
        return sum(batch.samples for batch in self.batches.values())

    def loss(
        self, epoch: int, config: Config, bfloat16: bool, move_clip: bool = False
    ) -> tuple[Tensor, dict[str, float]]:
        total = torch.zeros(())
        metrics: defaultdict[str, list[float]] = defaultdict(list)
        for policy, batch in self.batches.items():
            loss, own = batch.loss(epoch, config, bfloat16 and batch.network.convolves, move_clip)
            total = total + loss
            for name, value in own.items():
                metrics[name].append(value)
            if epoch == 0:  # it has measured the advantages
                self.stats.moments |= as_statistics_of(policy, batch.stats.moments)
        return total, {name: fmean(values) for name, values in metrics.items()}


class MultiAgentSampler:
    def __init__(
        self,
        envs: Envs,
        model: PolicySet,
        worker: WorkerId,
        seed: int,
        device: torch.device,
        matchmaker: Matchmaker,
    ) -> None:
        assert isinstance(envs, MultiAgentEnvs)
        random = np.random.default_rng([seed, *worker, 1])
        self._envs = envs
        self._model = model
        self._worker = worker
        self._matchmaker = matchmaker
        pairs = zip(envs.policies, model.networks, strict=True)
        movers = envs.spec.count * envs.agents.per_step
        self._recorders = [MoveRecorder(rows, network, movers, random, device) for rows, network in pairs]
        self._scalers = [RewardScaler(rows.count, envs.warn) for rows in envs.policies]
        self._statistics: Statistics = {}
        envs.new_match = matchmaker.new_match

    def load(self, reply: Reply) -> None:
        self._statistics = reply.statistics
        self._matchmaker.set_pool(reply.opponents or {})

    def needs_warm_up(self, config: Config) -> bool:
        """An agent that rarely moves must not hold up the others."""
        return not any(self._is_ready(policy, config) for policy in range(len(self._recorders)))

    def sample(self, config: Config, cut_short: Callable[[int], bool]) -> PolicyBatches:
        self._model.set_statistics(self._statistics)
        first_move = self._envs.moves
        steps, episodes, env_seconds = self._play(config.rollout_length, cut_short)
        stats = RolloutStats(self._worker, self._envs.moves - first_move, episodes)
        batches = {}
        for policy, network in enumerate(self._model.networks):
            rollout = self._recorders[policy].rollout()
            if rollout.valid.any():
                known = statistics_of(policy, self._statistics)
                batch = make_batch(rollout, network, self._scalers[policy], known, config, self._worker)
                batch.samples_per_step = batch.samples / (steps * self._envs.spec.count)
                stats.moments |= as_statistics_of(policy, batch.stats.moments)
                stats.masked |= batch.stats.masked
                if self._is_ready(policy, config):
                    batches[policy] = batch
        return PolicyBatches(batches, stats, env_seconds)

    @torch.no_grad()
    def _play(self, length: int, cut_short: Callable[[int], bool]) -> tuple[int, list[tuple[int, Episode]], float]:
        envs = self._envs
        first_move = envs.moves
        episodes: list[tuple[int, Episode]] = []
        env_seconds = 0.0
        for recorder in self._recorders:
            recorder.begin(length)
        for steps in range(1, length + 1):
            actions = [part for recorder in self._recorders for part in recorder.act(envs.acting)]
            started = time.perf_counter()
            step = envs.step(actions)
            env_seconds += time.perf_counter() - started
            for recorder in self._recorders:
                recorder.complete(step)
            episodes += [(envs.moves - first_move, episode) for episode in step.episodes]
            if cut_short(steps):
                break
        return steps, episodes, env_seconds

    def _is_ready(self, policy: int, config: Config) -> bool:
        return not lacks_statistics(self._model.networks[policy], statistics_of(policy, self._statistics), config)
