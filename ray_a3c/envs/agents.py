"""The agents of a multi-agent env, and which policy plays each."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import fmean
from typing import Any

from ray_a3c.errors import ConfigError, did_you_mean

WIN, DRAW, LOSS = 1.0, 0.5, 0.0
Player = Callable[[Any, Any], Any]
"""Takes an observation and its flat action mask or None, and gives an action."""


@dataclass(frozen=True)
class Agents:
    groups: tuple[tuple[str, ...], ...]
    """For each policy, the agents that share it, in the env's order."""
    turn_based: bool
    """False if the agents move at once, even where the env asks them one by one."""
    per_step: int
    """The most moves that one step of the env gives one policy."""

    @property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in group]

    @property
    def is_duel(self) -> bool:
        return self.turn_based and len(self.names) == 2

    @property
    def sides(self) -> list[tuple[str, ...]]:
        """The teams that can face an opponent: each policy's agents, or single agents if all share a policy."""
        return list(self.groups) if len(self.groups) > 1 else [(name,) for name in self.names]

    def locate(self, agent: str | None) -> tuple[int, int]:
        """The index of the agent's policy, and the agent's own index among those that share it."""
        names = self.names
        if agent is None and len(names) > 1:
            raise ConfigError(f"this run has several agents. Name one of {listed(names)}, as agent={names[0]!r}.")
        agent = names[0] if agent is None else str(agent)
        for index, group in enumerate(self.groups):
            if agent in group:
                return index, group.index(agent)
        raise ConfigError(f"this run has no agent '{agent}', but {listed(names)}.{did_you_mean(agent, names)}")


def group_agents(spaces: Mapping[str, object], policies: Mapping[str, Sequence[str]]) -> tuple[tuple[str, ...], ...]:
    """Divide agents among the user's `policies`, or else by their `spaces`, which need only be comparable."""
    owners: dict[str, str] = {}
    for policy, patterns in policies.items():
        if not patterns:
            raise ConfigError(f"policies: '{policy}' has no agent. The env has {listed(spaces)}.")
        for pattern in patterns:
            matches = [pattern] if pattern in spaces else [agent for agent in spaces if fnmatchcase(agent, pattern)]
            if not matches:
                problem = f"the pattern '{pattern}' of '{policy}' matches no agent"
                raise ConfigError(f"policies: {problem}. The env has {listed(spaces)}.")
            for agent in matches:
                if owners.setdefault(agent, policy) != policy:
                    raise ConfigError(f"policies: agent '{agent}' is in both '{owners[agent]}' and '{policy}'.")
    if policies and (left_out := [agent for agent in spaces if agent not in owners]):
        raise ConfigError(f"policies: no pattern matches {listed(left_out)}. Every agent needs a policy.")
    groups: dict[str, list[str]] = {}
    for agent, own in spaces.items():
        owner = owners[agent] if policies else next((first for first in groups if spaces[first] == own), agent)
        group = groups.setdefault(owner, [])
        if group and spaces[group[0]] != own:
            raise ConfigError(f"policies: '{group[0]}' and '{agent}' cannot share '{owner}', as their spaces differ.")
        group.append(agent)
    return tuple(map(tuple, groups.values()))


def side_return(returns: Mapping[str, float], side: Collection[str]) -> float:
    """The mean return of those agents of `side` that took part."""
    return fmean([value for agent, value in returns.items() if agent in side] or [0.0])


def game_result(returns: Mapping[str, float], side: Collection[str]) -> float:
    """`WIN` if the side's mean return is above the other agents', `DRAW` if it is equal, and `LOSS` otherwise."""
    own, others = side_return(returns, side), side_return(returns, returns.keys() - set(side))
    return DRAW if abs(own - others) <= 1e-9 * abs(own) else WIN if own > others else LOSS


def listed(agents: Collection[str]) -> str:
    return ", ".join(map(repr, list(agents)[:12])) + f" and {len(agents) - 12} more" * (len(agents) > 12)
