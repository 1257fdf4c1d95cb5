"""Acting in a batch of envs, and keeping what happened."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ray_a3c.algorithm.exploration import CorrelatedNoise
from ray_a3c.algorithm.rollout import Bootstrap, Rollout
from ray_a3c.envs.contract import Envs, Episode
from ray_a3c.models.acting import ActingNetwork
from ray_a3c.models.network import Network


class Collected(NamedTuple):
    rollout: Rollout
    episodes: list[tuple[int, Episode]]
    """Each episode that ended, with the number of the rollout's steps that had been taken by then."""
    env_seconds: float


class Collector:
    """Acts in the envs and records rollouts. Values and log-probabilities come later, from the gradient's batch."""

    def __init__(self, envs: Envs, network: Network, random: np.random.Generator, device: torch.device) -> None:
        self._envs = envs
        self._random = random
        self._device = device
        self._state = network.initial_state(envs.spec.count)
        self._distribution = network.distribution
        self._correlated = CorrelatedNoise(network.distribution.gaussian)
        self._policy = ActingNetwork(network, envs.spec.count, device)

    @torch.no_grad()
    def collect(self, length: int, cut_short: Callable[[int], bool], correlation_time: float) -> Collected:
        """Act for `length` steps, or until `cut_short`, which is given the steps so far, returns True."""
        envs, distribution, device, count = self._envs, self._distribution, self._device, self._envs.spec.count
        observations = [np.empty((length, *array.shape), array.dtype) for array in envs.observations]
        independent = distribution.noise(self._random, (length, count))
        noise = self._correlated(independent, correlation_time).to(device).unbind()
        first_state = state = self._state
        masks, raw_actions, steps, bootstraps, env_seconds = None, [], [], [], 0.0
        for now in range(length):
            for stored, current in zip(observations, envs.observations, strict=True):
                stored[now] = current
            if envs.masks is not None:
                masks = np.ones((length, *envs.masks.shape), bool) if masks is None else masks
                masks[now] = envs.masks
            allowed = None if masks is None else masks[now]
            outputs, state = self._policy([stored[now] for stored in observations], state, allowed)
            sampled = distribution.sample(outputs, noise[now])
            actions = [action.cpu().numpy() for action in distribution.to_env(sampled)]
            started = time.perf_counter()
            step = envs.step(actions)
            env_seconds += time.perf_counter() - started
            raw_actions.append(sampled)
            steps.append(step)
            for row, final in step.finals.items():
                bootstraps.append(Bootstrap(now, [row], final, None if state is None else state[row : row + 1]))
            if state is not None:
                state = state * torch.from_numpy(~step.restarted[:, None]).to(device)
            if cut_short(now + 1):
                break

        self._state, length = state, len(steps)
        last = Bootstrap(length - 1, list(range(count)), [array.copy() for array in envs.observations], state)
        valid = np.array([step.valid for step in steps])
        taken = valid.sum(axis=1).cumsum().tolist()
        rollout = Rollout(
            observations=[stored[:length] for stored in observations],
            masks=None if masks is None else masks[:length],
            raw_actions=[torch.stack(part) for part in zip(*raw_actions, strict=True)],
            rewards=np.array([step.rewards for step in steps]),
            terminated=np.array([step.terminated for step in steps], bool),
            truncated=np.array([step.truncated for step in steps], bool),
            valid=valid,
            restarted=np.array([step.restarted for step in steps], bool),
            first_state=first_state,
            bootstraps=[last, *bootstraps],
        )
        episodes = [(taken[now], episode) for now, step in enumerate(steps) for episode in step.episodes]
        return Collected(rollout, episodes, env_seconds)
