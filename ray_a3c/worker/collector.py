"""Acting in a batch of envs, and keeping what happened."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.exploration import CorrelatedNoise
from ray_a3c.algorithm.rollout import Bootstrap, Rollout
from ray_a3c.envs.contract import Envs, Episode, Step
from ray_a3c.models.acting import ActingNetwork
from ray_a3c.models.network import Network


@dataclass
class Played:
    """What some steps of a worker's envs came to."""

    steps: int = 0
    """In all the envs together."""
    episodes: list[tuple[int, Episode]] = field(default_factory=list)
    """Each episode that ended, with the `steps` that had been taken by then."""
    env_seconds: float = 0.0


class Collector:
    """Records a rollout in stretches, between which the weights may change."""

    def __init__(self, envs: Envs, network: Network, random: np.random.Generator, device: torch.device) -> None:
        self._envs = envs
        self._random = random
        self._device = device
        self._state = network.initial_state(envs.spec.count)
        self._distribution = network.distribution
        self._correlated = CorrelatedNoise(network.distribution.gaussian)
        self._policy = ActingNetwork(network, envs.spec.count, device)

    def begin(self, length: int, correlation_time: float) -> None:
        """Begin a rollout of at most `length` steps."""
        self._observations = [np.empty((length, *array.shape), array.dtype) for array in self._envs.observations]
        independent = self._distribution.noise(self._random, (length, self._envs.spec.count))
        self._noise = self._correlated(independent, correlation_time).to(self._device).unbind()
        self._first_state = self._state
        self._masks: np.ndarray | None = None
        self._raw_actions: list[list[Tensor]] = []
        self._log_probs: list[Tensor] = []
        self._steps: list[Step] = []
        self._finals: list[Bootstrap] = []

    @torch.no_grad()
    def play(self, goes_on: Callable[[], bool], played: Played) -> None:
        """Take a step in every env, and more while `goes_on`."""
        acted = [self._step(played)]
        while goes_on():
            acted.append(self._step(played))
        outputs, sampled = zip(*acted, strict=True)
        raw_actions = [torch.cat(leaf) for leaf in zip(*sampled, strict=True)]
        self._raw_actions.append(raw_actions)
        self._log_probs.append(self._distribution.log_prob_and_entropy(torch.cat(outputs), raw_actions)[0])

    def end(self) -> list[Rollout]:
        steps, count = self._steps, self._envs.spec.count
        length = len(steps)
        observations = [array.copy() for array in self._envs.observations]

        def by_step(parts: list[Tensor] | tuple[Tensor, ...]) -> np.ndarray:
            return torch.cat(parts).unflatten(0, (length, count)).cpu().numpy()

        rollout = Rollout(
            observations=[stored[:length] for stored in self._observations],
            masks=None if self._masks is None else self._masks[:length],
            raw_actions=[by_step(leaf) for leaf in zip(*self._raw_actions, strict=True)],
            log_probs=by_step(self._log_probs),
            rewards=np.array([step.rewards for step in steps]),
            terminated=np.array([step.terminated for step in steps], bool),
            truncated=np.array([step.truncated for step in steps], bool),
            valid=np.array([step.valid for step in steps]),
            restarted=np.array([step.restarted for step in steps], bool),
            first_state=on_host(self._first_state),
            last=Bootstrap(np.full(count, length - 1), np.arange(count), observations, on_host(self._state)),
            finals=self._finals,
        )
        return [rollout]

    def _step(self, played: Played) -> tuple[Tensor, list[Tensor]]:
        """Act once, and return the policy's outputs and its raw actions."""
        envs, distribution, now = self._envs, self._distribution, len(self._steps)
        for stored, current in zip(self._observations, envs.observations, strict=True):
            stored[now] = current
        if envs.masks is not None:
            if self._masks is None:
                self._masks = np.ones((len(self._noise), *envs.masks.shape), bool)
            self._masks[now] = envs.masks
        allowed = None if self._masks is None else self._masks[now]
        outputs, state = self._policy([stored[now] for stored in self._observations], self._state, allowed)
        sampled = distribution.sample(outputs, self._noise[now])
        actions = [action.cpu().numpy() for action in distribution.to_env(sampled)]
        started = time.perf_counter()
        step = envs.step(actions)
        played.env_seconds += time.perf_counter() - started
        played.steps += int(np.count_nonzero(step.valid))
        if step.episodes:
            played.episodes += [(played.steps, episode) for episode in step.episodes]
        self._steps.append(step)
        for row, final in step.finals.items():
            own_state = None if state is None else on_host(state[row : row + 1])
            self._finals.append(Bootstrap(np.array([now]), np.array([row]), final, own_state))
        if state is not None:
            self._state = state * torch.from_numpy(~step.restarted[:, None]).to(self._device)
        return outputs, sampled


def on_host(state: Tensor | None) -> np.ndarray | None:
    return None if state is None else state.cpu().numpy()
