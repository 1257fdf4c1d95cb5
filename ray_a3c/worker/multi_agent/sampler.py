"""Collecting a batch for each policy of a multi-agent run."""

import time
from collections.abc import Callable

import numpy as np
import torch

from ray_a3c.algorithm.objective import Objective
from ray_a3c.config import Config
from ray_a3c.envs.contract import Envs, Episode
from ray_a3c.envs.multi_agent.adapter import MultiAgentEnvs
from ray_a3c.messages import Reply, RolloutStats, WorkerId
from ray_a3c.models.policy_set import PolicySet, set_statistics
from ray_a3c.models.statistics import Statistics
from ray_a3c.worker.batches import Batch
from ray_a3c.worker.multi_agent.matchmaking import Matchmaker
from ray_a3c.worker.multi_agent.moves import MoveRecorder
from ray_a3c.worker.sampler import BatchMaker


class MultiAgentSampler:
    def __init__(
        self, envs: Envs, model: PolicySet, worker: WorkerId, seed: int, device: torch.device, matchmaker: Matchmaker
    ) -> None:
        assert isinstance(envs, MultiAgentEnvs)
        random = np.random.default_rng([seed, *worker, 1])
        self._envs = envs
        self._model = model
        self._worker = worker
        self._matchmaker = matchmaker
        pairs = list(zip(envs.policies, model.networks, strict=True))
        movers = envs.spec.count * envs.agents.per_step
        self._recorders = [MoveRecorder(rows, network, movers, random, device) for rows, network in pairs]
        self._makers = [BatchMaker(network, rows.count, envs.warn) for rows, network in pairs]
        self._known = (Statistics(),) * len(pairs)
        envs.new_match = matchmaker.new_match

    def load(self, reply: Reply) -> None:
        self._known = reply.statistics
        self._matchmaker.set_pool(reply.opponents or {})

    def needs_warm_up(self, config: Config) -> bool:
        """Whether no policy is ready to learn. An agent that rarely moves must not hold up the others."""
        pairs = zip(self._makers, self._known, strict=True)
        return all(maker.lacks_statistics(known, config) for maker, known in pairs)

    def sample(self, objective: Objective, cut_short: Callable[[int], bool]) -> Batch:
        set_statistics(self._model, self._known)
        first_move = self._envs.moves
        steps, episodes, env_seconds = self._play(objective.config.rollout_length, cut_short)
        batches = {}
        measured = [Statistics()] * len(self._known)
        masked = False
        for policy, (recorder, maker, known) in enumerate(zip(self._recorders, self._makers, self._known, strict=True)):
            rollout = recorder.rollout(steps * self._envs.spec.count)
            if rollout.valid.any():
                batch, measured[policy] = maker.make(rollout, objective, known, episode_lengths=[])
                masked |= rollout.masks is not None
                if not maker.lacks_statistics(known, objective.config):
                    batches[policy] = batch
        stats = RolloutStats(self._worker, self._envs.moves - first_move, episodes, tuple(measured), masked=masked)
        return Batch(batches, stats, env_seconds)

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
