"""One policy's moves as an ordinary rollout, in which a column is one agent's own sequence of moves."""

import numpy as np
import torch
from torch import Tensor

from ray_a3c.algorithm.rollout import Bootstrap, Rollout
from ray_a3c.envs.contract import Step
from ray_a3c.envs.multi_agent.adapter import PolicyRows
from ray_a3c.models.acting import ActingNetwork
from ray_a3c.models.network import Network
from ray_a3c.worker.collector import on_host


class MoveRecorder:
    """Acts for one policy and records its moves. A move is open until its agent's next turn brings its reward.

    A move that is open at the end of a rollout is not `valid` there, and only lends its value to the move before it.
    It opens the next rollout, so each move is in one rollout, with all that it earned. Columns are padded to one
    length with entries that are not `valid` either.
    """

    def __init__(
        self, rows: PolicyRows, network: Network, movers: int, random: np.random.Generator, device: torch.device
    ) -> None:
        """`movers` is the most rows that act in one step."""
        self._rows = rows
        self._distribution = distribution = network.distribution
        self._policy = ActingNetwork(network, movers, device)
        self._random = random
        self._device = device
        self._open = np.zeros(rows.count, bool)
        self._lengths = np.zeros(rows.count, np.int64)
        self._state = network.initial_state(rows.count)
        self._state_at_move = network.initial_state(rows.count)
        greedy = distribution.sample(torch.zeros(rows.count, distribution.size, device=device), None)
        self._blank_actions = [part.cpu().numpy() for part in greedy]
        self._env_actions = [action.cpu().numpy().copy() for action in distribution.to_env(greedy)]
        self._unscored: list[tuple[tuple[np.ndarray, np.ndarray], Tensor, list[Tensor]]] = []
        self._allocate(0)

    def begin(self, steps: int) -> None:
        carried = np.flatnonzero(self._open)
        last = self._lengths[carried] - 1, carried
        observations = [array[last] for array in self._observations]
        raw_actions = [part[last] for part in self._raw_actions]
        masks = None if self._masks is None else self._masks[last]
        log_probs = self._log_probs[last]
        self._allocate(steps + 1)
        self._lengths[:] = 0
        self._log_probs[self._store(carried, observations, masks, raw_actions)] = log_probs
        self._first_state = None
        if self._state is not None and self._state_at_move is not None:
            self._first_state = torch.where(self._tensor(self._open[:, None]), self._state_at_move, self._state)

    def act(self, acting: np.ndarray) -> list[np.ndarray]:
        """The env's actions for all rows. Those of rows that are not `acting` mean nothing."""
        rows, distribution = self._rows, self._distribution
        (moving,) = acting[rows.span].nonzero()
        if not moving.size:
            return self._env_actions
        observations = [array[moving] for array in rows.observations]
        masks = None if rows.masks is None else rows.masks[moving]
        state = None if self._state is None else self._state[moving]
        outputs, next_state = self._policy(observations, state, masks)
        if self._state is not None and self._state_at_move is not None and next_state is not None:
            self._state_at_move[moving] = self._state[moving]
            self._state[moving] = next_state
        sampled = distribution.sample(outputs, distribution.noise(self._random, moving.shape).to(self._device))
        place = self._store(moving, observations, masks, [part.cpu().numpy() for part in sampled])
        self._unscored.append((place, outputs, sampled))
        for actions, own in zip(self._env_actions, distribution.to_env(sampled), strict=True):
            actions[moving] = own.cpu().numpy()
        return self._env_actions

    def score_moves(self) -> None:
        """Record the log-probabilities of the latest moves in one call, before the weights change."""
        if self._unscored:
            places, outputs, sampled = zip(*self._unscored, strict=True)
            raw_actions = [torch.cat(leaf) for leaf in zip(*sampled, strict=True)]
            log_probs, _ = self._distribution.log_prob_and_entropy(torch.cat(outputs), raw_actions)
            self._log_probs[tuple(np.concatenate(places, axis=1))] = log_probs.cpu().numpy()
            self._unscored = []

    def complete(self, step: Step) -> None:
        """Close the moves whose agents have had their next turn, or whose env has failed."""
        span = self._rows.span
        closed = np.flatnonzero(self._open & (step.valid[span] | step.restarted[span]))
        self._open[closed] = False
        last = self._lengths[closed] - 1, closed
        for name, array in self._outcomes.items():
            array[last] = getattr(step, name)[span][closed]
        for row in closed.tolist() if step.finals else ():
            if (final := step.finals.get(span.start + row)) is not None:
                state = None if self._state is None else on_host(self._state[[row]])
                self._finals.append(Bootstrap(self._lengths[[row]] - 1, np.array([row]), final, state))
        if self._state is not None:
            self._state[self._tensor(step.restarted[span])] = 0

    def rollout(self) -> Rollout:
        length = max(int(self._lengths.max()), 1)
        observations = [array.copy() for array in self._rows.observations]
        last_times = np.maximum(self._lengths - 1, 0)
        return Rollout(
            observations=[array[:length] for array in self._observations],
            masks=None if self._masks is None else self._masks[:length],
            raw_actions=[part[:length] for part in self._raw_actions],
            log_probs=self._log_probs[:length],
            **{name: array[:length] for name, array in self._outcomes.items()},
            first_state=on_host(self._first_state),
            last=Bootstrap(last_times, np.arange(self._rows.count), observations, on_host(self._state)),
            finals=self._finals,
        )

    def _allocate(self, length: int) -> None:
        shape = (length, self._rows.count)
        self._observations = [np.zeros((length, *array.shape), array.dtype) for array in self._rows.observations]
        self._raw_actions = [np.zeros((length, *part.shape), part.dtype) for part in self._blank_actions]
        self._log_probs = np.zeros(shape, np.float32)
        self._masks: np.ndarray | None = None
        flags = {name: np.zeros(shape, bool) for name in ("terminated", "truncated", "valid", "restarted")}
        self._outcomes = {"rewards": np.zeros(shape), **flags}
        self._finals: list[Bootstrap] = []

    def _store(
        self, rows: np.ndarray, observations: list[np.ndarray], masks: np.ndarray | None, actions: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        place = self._lengths[rows], rows
        for array, values in zip(self._observations + self._raw_actions, observations + actions, strict=True):
            array[place] = values
        if masks is not None:
            if self._masks is None:
                self._masks = np.ones((*self._outcomes["valid"].shape, masks.shape[1]), bool)
            self._masks[place] = masks
        self._lengths[rows] += 1
        self._open[rows] = True
        return place

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
