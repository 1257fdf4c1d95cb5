"""A run's policy as host arrays. Holding and sending it needs no torch; the network is built when it first plays."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from gymnasium import Space

from ray_a3c.config import Config
from ray_a3c.envs.players import Player, new_player
from ray_a3c.envs.spaces import categories, leaves
from ray_a3c.errors import ConfigError
from ray_a3c.models.spec import NetworkSpec
from ray_a3c.models.statistics import Statistics
from ray_a3c.models.value_units import ValueUnits

if TYPE_CHECKING:
    from ray_a3c.models.network import Network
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


class Restored(NamedTuple):
    """What one agent needs of a run."""

    network: "Network"
    units: ValueUnits
    masked: bool
    identity: int | None = None
    """Which of the agents that share the network it is, if several do."""


@dataclass
class SavedPolicy:
    spec: NetworkSpec
    state: PolicyState
    config: Config | None = None
    """Only values need it."""
    _policies: "dict[str | None, Policy]" = field(default_factory=dict)

    def restore(self, agent: str | None = None) -> Restored:
        from ray_a3c.models.policy_set import networks_of

        agents = self.spec.spaces.agents
        masked = self.state.masked
        if agents is None and agent is not None:
            raise ConfigError(f"this run's env has no agents to choose from, so leave agent={agent!r} out.")
        index, identity = agents.locate(agent) if agents else (0, None)
        network = networks_of(self._model)[index]
        statistics = self.state.statistics[index]
        if agents is not None:
            masked = masked and any(categories(leaf.space) for leaf in leaves(network.spaces.action, "action"))
            identity = identity if len(agents.groups[index]) > 1 else None
        config = self.config
        units = ValueUnits.of(statistics, config.gamma) if config and config.normalize_rewards else ValueUnits()
        return Restored(network, units, masked, identity)

    def policy(self, agent: str | None = None, seed: int | None = None, expects_mask: bool = True) -> "Policy":
        from ray_a3c.models.policy import AgentPolicy, Policy

        network, units, masked, identity = self.restore(agent)
        masked = masked and expects_mask
        if self.spec.spaces.agents is None:
            return Policy(network, network.spaces, seed, units, masked)
        return AgentPolicy(network, identity, seed, units, masked)

    def player(self, agent: str | None, seed: int, greedy: bool) -> Player:
        """A player for one episode. In a multi-agent env, a single-agent run's policy can play any `agent`."""
        key = agent if self.spec.spaces.agents else None
        if key not in self._policies:
            self._policies[key] = self.policy(key, expects_mask=agent is None)
        return new_player(self._policies[key], self._policies[key].action_space, seed, greedy)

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
    return new_player(policy, action_space, seed)
