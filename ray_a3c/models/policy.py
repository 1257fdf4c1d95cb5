"""A trained policy, as users hold it."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ray_a3c.envs.checks import BadOutput, ObservationReader, as_array
from ray_a3c.envs.masks import MaskReader, mask_leaves, split_mask
from ray_a3c.envs.spaces import assemble
from ray_a3c.envs.vectors import masks_by_row
from ray_a3c.errors import ConfigError
from ray_a3c.models.acting import ActingNetwork
from ray_a3c.models.network import Network
from ray_a3c.models.value_units import ValueUnits

State = np.ndarray | None


class Policy:
    """A trained policy. It takes the env's raw observations and gives the env's actions. Acting does not change it."""

    def __init__(
        self, network: Network, units: ValueUnits, masked: bool, seed: int | None, identity: int | None
    ) -> None:
        """`masked` says that training had action masks. In a multi-agent run, `identity` is the agent's index."""
        spaces = network.spaces
        self.observation_space = spaces.observation
        self.action_space = spaces.action
        self.network = network
        self._acting = ActingNetwork(network, 1, torch.device("cpu"))
        self._observations = ObservationReader(spaces.observation)
        self._actions = ObservationReader(spaces.action, "action")
        self._masks = MaskReader(spaces.action)
        self._mask_leaves = mask_leaves(spaces)
        self._random = np.random.default_rng(seed)
        self.units = units
        self.expects_mask = masked
        self.identity = identity

    def with_seed(self, seed: int) -> "Policy":
        """The same policy, with its own generator for the actions that it samples."""
        twin = copy.copy(self)
        twin._random = np.random.default_rng(seed)
        return twin

    def act(self, observation: Any, state: State = None, greedy: bool = False, mask: Any = None) -> tuple[Any, State]:
        """The action for one observation, and the state to pass with the next.

        Pass `state=None` at the start of an episode. `mask` is the env's `info["action_mask"]` or `action_masks()`.
        """
        batch, mask = self._read(observation, mask)
        actions, states = self._act(batch, _batched(state), greedy, [mask])
        return assemble(self.action_space, [action[0] for action in actions]), None if states is None else states[0]

    def act_batch(
        self, observations: Any, states: State = None, greedy: bool = False, masks: Any = None
    ) -> tuple[Any, State]:
        """Act on a batch. Each part of a nested observation or action has a leading batch dimension."""
        observations, masks = self._split(observations, masks)
        count = len(self._observations.leaves[0].pick(observations))
        batch = self._observations.read_batch(observations, count)
        for problem in self._observations.problems(batch).values():
            raise problem
        actions, states = self._act(batch, states, greedy, masks_by_row(lambda: masks, count))
        return assemble(self.action_space, actions), states

    @torch.inference_mode()
    def value(self, observation: Any, state: State = None) -> float:
        """The expected discounted return, in the env's units. With `clip_rewards`, it is that of the rewards' signs."""
        batch, _ = self._read(observation, None)
        return self.network.value(_tensors(self._inputs(batch)), self._state(_batched(state), 1), self.units).item()

    @torch.inference_mode()
    def log_prob(self, observation: Any, action: Any, state: State = None, mask: Any = None) -> float:
        """The log-probability of an env's action. Inside the bounds of a float `Box`, it is a log-density."""
        actions = self._actions.read_one(action)
        batch, mask = self._read(observation, mask)
        outputs, _ = self._outputs(batch, _batched(state), [mask])
        return self.network.distribution.env_log_prob(outputs, _tensors(actions)).item()

    @torch.inference_mode()
    def probabilities(self, observation: Any, state: State = None, mask: Any = None) -> Any:
        """The probability of each category, in a mask's order and nested as the actions are."""
        batch, mask = self._read(observation, mask)
        outputs, _ = self._outputs(batch, _batched(state), [mask])
        parts = self.network.distribution.probabilities(outputs)
        return assemble(self.action_space, [part.numpy()[0] for part in parts])

    @torch.inference_mode()
    def _act(
        self, batch: list[np.ndarray], states: State, greedy: bool, masks: list[Any]
    ) -> tuple[list[np.ndarray], State]:
        distribution = self.network.distribution
        outputs, next_states = self._outputs(batch, states, masks)
        noise = None if greedy else distribution.noise(self._random, (len(masks),))
        actions = [action.numpy() for action in distribution.to_env(distribution.sample(outputs, noise))]
        return actions, None if next_states is None else next_states.numpy()

    def _outputs(self, batch: list[np.ndarray], states: State, masks: list[Any]) -> tuple[Tensor, Tensor | None]:
        return self._acting(self._inputs(batch), self._state(states, len(masks)), self._allowed(batch, masks))

    def _read(self, observation: Any, mask: Any) -> tuple[list[np.ndarray], Any]:
        observation, mask = self._split(observation, mask)
        return self._observations.read_one(observation), mask

    def _split(self, observation: Any, mask: Any) -> tuple[Any, Any]:
        """Take out the mask that a PettingZoo env may put beside an agent's observation."""
        if self.identity is None:
            return observation, mask
        observation, inside = split_mask(self.observation_space, observation)
        return observation, inside if mask is None else mask

    def _inputs(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        return [*batch, np.full(len(batch[0]), self.identity)] if self.network.takes_identity else batch

    def _state(self, states: State, count: int) -> Tensor | None:
        initial = self.network.initial_state(count)
        if states is None or initial is None:
            return initial
        if np.shape(states) != initial.shape:
            raise BadOutput(f"the states have shape {np.shape(states)}, but this policy's have {tuple(initial.shape)}")
        return torch.tensor(as_array(states), dtype=torch.float32)

    def _allowed(self, batch: list[np.ndarray], masks: list[Any]) -> np.ndarray | None:
        if self._mask_leaves:
            masks = [
                [batch[index][row] for index in self._mask_leaves] if mask is None else mask
                for row, mask in enumerate(masks)
            ]
        if any(mask is not None for mask in masks):
            everything = np.ones(self._masks.size, bool)
            return np.array([everything if mask is None else self._masks.read(mask) for mask in masks])
        if self.expects_mask:
            raise ConfigError(
                "this policy trained with action masks, and without one may take a forbidden action. Pass the env's "
                "as mask=..., or one of all ones at a step that allows everything."
            )
        return None


def _batched(state: State) -> State:
    return None if state is None else as_array(state)[None]


def _tensors(arrays: list[np.ndarray]) -> list[Tensor]:
    return [torch.from_numpy(array) for array in arrays]
