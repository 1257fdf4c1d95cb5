"""Collecting a rollout for each policy of a multi-agent run."""

import time
from collections.abc import Callable

import numpy as np
import torch

from ray_a3c.algorithm.rollout import Rollout
from ray_a3c.envs.contract import Envs
from ray_a3c.envs.multi_agent.adapter import MultiAgentEnvs
from ray_a3c.models.policy_set import PolicySet
from ray_a3c.worker.collector import Played
from ray_a3c.worker.multi_agent.matchmaking import Matchmaker
from ray_a3c.worker.multi_agent.moves import MoveRecorder


class MultiAgentCollector:
    def __init__(
        self, envs: Envs, model: PolicySet, random: np.random.Generator, device: torch.device, matchmaker: Matchmaker
    ) -> None:
        assert isinstance(envs, MultiAgentEnvs)
        self._envs = envs
        movers = envs.spec.count * envs.agents.per_step
        pairs = zip(envs.policies, model.networks, strict=True)
        self._recorders = [MoveRecorder(rows, network, movers, random, device) for rows, network in pairs]
        envs.new_match = matchmaker.new_match

    def begin(self, length: int, correlation_time: float) -> None:
        """Several agents always get independent noise."""
        for recorder in self._recorders:
            recorder.begin(length)

    @torch.no_grad()
    def play(self, goes_on: Callable[[], bool], played: Played) -> None:
        self._step(played)
        while goes_on():
            self._step(played)
        for recorder in self._recorders:
            recorder.score_moves()

    def end(self) -> list[Rollout]:
        return [recorder.rollout() for recorder in self._recorders]

    def _step(self, played: Played) -> None:
        envs = self._envs
        moves = envs.moves
        actions = [part for recorder in self._recorders for part in recorder.act(envs.acting)]
        started = time.perf_counter()
        step = envs.step(actions)
        played.env_seconds += time.perf_counter() - started
        for recorder in self._recorders:
            recorder.complete(step)
        played.steps += envs.moves - moves
        played.episodes += [(played.steps, episode) for episode in step.episodes]
