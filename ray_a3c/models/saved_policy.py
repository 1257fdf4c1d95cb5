"""A run's policy as host arrays. Holding and sending it needs no torch; the network is built when it first plays."""

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from gymnasium import Space

from ray_a3c.envs.agents import Player
from ray_a3c.envs.masks import MaskReader
from ray_a3c.errors import ConfigError
from ray_a3c.models.spec import NetworkSpec
from ray_a3c.models.statistics import Statistics
from ray_a3c.models.value_units import ValueUnits

if TYPE_CHECKING:
    from ray_a3c.models.policy import Policy
    from ray_a3c.models.policy_set import Model


@dataclass(frozen=True)
class PolicyState:
    """All that a policy has learned, and when."""

    weights: dict[str, np.ndarray]
    statistics: tuple[Statistics, ...]
    """One for each policy. A single agent has one policy."""
    masked: bool
    """Whether the env gave action masks."""
    env_steps: int = 0
    return_mean: float | None = None


@dataclass
class SavedPolicy:
    spec: NetworkSpec
    state: PolicyState
    _policies: "dict[str | None, Policy]" = field(default_factory=dict)

    def policy(self, agent: str | None = None, seed: int | None = None, expects_mask: bool = True) -> "Policy":
        from ray_a3c.models.policy import Policy
        from ray_a3c.models.policy_set import networks_of

        agents = self.spec.spaces.agents
        if agents is None and agent is not None:
            raise ConfigError(f"this run's env has no agents to choose from, so leave agent={agent!r} out.")
        index, identity = agents.locate(agent) if agents else (0, None)
        network = networks_of(self._model)[index]
        masked = expects_mask and self.state.masked and MaskReader(network.spaces.action).size > 0
        config = self.spec.config
        units = ValueUnits.of(self.state.statistics[index], config.gamma) if config.normalize_rewards else ValueUnits()
        return Policy(network, units, masked, seed, identity)

    def player(self, agent: str | None, seed: int, greedy: bool) -> Player:
        """A player for one episode. In a multi-agent env, a single-agent run's policy can play any `agent`."""
        key = agent if self.spec.spaces.agents else None
        if key not in self._policies:
            self._policies[key] = self.policy(key, expects_mask=False)  # it is given whatever mask the env gives
        policy = self._policies[key].with_seed(seed)
        state = None

        def play(observation: Any, mask: np.ndarray | None) -> Any:
            nonlocal state
            action, state = policy.act(observation, state, greedy, mask)
            return action

        return play

    @cached_property
    def _model(self) -> "Model":
        from ray_a3c.models.policy_set import build_model, load_weights, set_statistics

        model = build_model(self.spec)
        load_weights(model, self.state.weights)
        set_statistics(model, self.state.statistics)
        return model.requires_grad_(False)


AnyPolicy = SavedPolicy | Player | Literal["random"]
"""What can play an agent without learning."""


def player_for(policy: AnyPolicy, agent: str | None, action_space: Space, seed: int, greedy: bool = False) -> Player:
    """A player of this agent, for one episode."""
    if isinstance(policy, SavedPolicy):
        return policy.player(agent, seed, greedy)
    if callable(policy):
        return lambda observation, mask: copy.deepcopy(policy(*copy.deepcopy((observation, mask))))
    space = copy.deepcopy(action_space)
    space.seed(seed)
    masks = MaskReader(space)
    random = np.random.default_rng([seed, 1])
    return lambda _, mask: masks.made_legal(space.sample(), mask, random)
