"""PettingZoo's two APIs as one: a game deals turns to its agents. What breaks an API is refused by the agent's name."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from gymnasium.spaces import Dict
from pettingzoo import ParallelEnv

from ray_a3c.envs.agents import Agents, group_agents
from ray_a3c.envs.checks import LARGEST_FLOAT, BadOutput, read_outcome
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.layers import find_method, layers
from ray_a3c.envs.masks import split_mask
from ray_a3c.envs.spaces import Spaces, leaves, space_to_json
from ray_a3c.errors import ConfigError


class Turn(NamedTuple):
    """What an agent is told when it must move, or when it is done."""

    agent: str
    observation: Any
    reward: float
    """All that the agent was paid since its last turn."""
    terminated: bool
    truncated: bool
    info: Mapping[Any, Any]

    @property
    def done(self) -> bool:
        return self.terminated or self.truncated


class Game(ABC):
    """A PettingZoo env as turns. They are generated one by one, so each is read before the env can overwrite it."""

    def __init__(self, env: Any, findings: Findings) -> None:
        self.env = env
        self.env_steps = 0
        self._findings = findings
        self._mask_method = find_method(env, "action_masks")
        self._asks_by_agent = bool(self._mask_method and inspect.signature(self._mask_method).parameters)
        ids = list(getattr(env, "possible_agents", None) or ())
        self._ids = {str(agent): agent for agent in ids}
        if not ids or len(self._ids) < len(ids):
            raise _broken(f"possible_agents must name each agent once, and is {ids}")
        self._observation_spaces = {name: _space(env, "observation", agent) for name, agent in self._ids.items()}
        self._alive: set[str] = set()

    @staticmethod
    def of(env: Any, findings: Findings) -> "Game":
        return (ParallelGame if isinstance(env, ParallelEnv) else AECGame)(env, findings)

    @property
    def is_over(self) -> bool:
        return not self._alive

    def spaces(self, policies: Mapping[str, list[str]]) -> Spaces:
        """The observation and action spaces, each a `Dict` by agent, and the agents' policies."""
        observation = Dict(self._observation_spaces)
        action = Dict({name: _space(self.env, "action", agent) for name, agent in self._ids.items()})
        leaves(observation, "observation")
        leaves(action, "action")
        described = {name: (space_to_json(observation[name]), space_to_json(action[name])) for name in self._ids}
        groups = group_agents(described, policies)
        parallel = isinstance(self, ParallelGame)
        turn_based = not parallel and not getattr(self.env, "metadata", {}).get("is_parallelizable")
        return Spaces(observation, action, Agents(groups, turn_based, max(map(len, groups)) if parallel else 1))

    @abstractmethod
    def reset(self, seed: int | None) -> Iterator[Turn]: ...

    @abstractmethod
    def step(self, actions: Mapping[str, Any]) -> Iterator[Turn]:
        """Play `actions`, one for each of the last turns that was not `done`, and yield the next turns."""

    def observations(self) -> dict[str, Any]:
        """What each agent that is in the game sees now."""
        return {name: split_mask(self._observation_spaces[name], seen)[0] for name, seen in self._observe().items()}

    @abstractmethod
    def _observe(self) -> dict[str, Any]: ...

    def _turn(self, name: str, observation: Any, *outcome: Any) -> Turn:
        try:
            reward, terminated, truncated, info = read_outcome(*outcome)
            if not abs(reward) < LARGEST_FLOAT:
                raise BadOutput("reward is not finite")
        except BadOutput as error:
            raise BadOutput(f"agent '{name}': {error}") from None
        observation, mask = split_mask(self._observation_spaces[name], observation)
        if mask is None and self._mask_method and not (terminated or truncated):
            mask = self._mask_of(self._ids[name])
        info = info if mask is None else {"action_mask": mask, **info}
        return Turn(name, observation, reward, terminated, truncated, info)

    def _mask_of(self, agent: Any) -> Any:
        """The mask from `action_masks()`, which takes the agent, gives a dict by agent, or is the mover's."""
        assert self._mask_method is not None
        if self._asks_by_agent:
            return self._mask_method(agent)
        masks = self._mask_method()
        if isinstance(masks, Mapping) and agent in masks:
            return masks[agent]
        if isinstance(self, AECGame) and not any(isinstance(layer, ParallelEnv) for layer in layers(self.env)):
            return masks
        self._findings.refuse("action_masks() does not say whose mask it gives. Have it give a dict by agent.")
        return None

    def _refuse_absent_pay(self, rewards: Mapping[Any, Any], present: Collection[str]) -> None:
        for agent, reward in rewards.items():
            if reward and str(agent) not in present:
                self._findings.refuse(
                    f"agent '{agent}' is paid while it is not in the game, so none of its moves could earn that. Keep "
                    "it in agents until its last reward."
                )

    def _update_alive(self, done: set[str]) -> list[str]:
        """Read `env.agents`, and check that exactly the agents that are `done` have left it."""
        listed = list(map(str, self.env.agents))
        if listed and not done and self._alive == set(listed):
            return listed
        for name in set(listed).difference(self._ids):
            raise _broken(f"agent '{name}' is in agents, but not in possible_agents")
        for name in done.intersection(listed):
            raise _broken(f"agent '{name}' is terminated or truncated, but stays in agents")
        for name in self._alive.difference(listed, done):
            raise _broken(f"agent '{name}' has left agents without being told that it is terminated or truncated")
        if not (listed or self._alive):
            raise _broken("agents is empty after reset")
        self._alive = set(listed)
        return listed


class ParallelGame(Game):
    def reset(self, seed: int | None) -> Iterator[Turn]:
        result = self.env.reset(seed=seed)
        self._observations, infos = _dicts(result, "reset", "observations", "infos")
        self.env_steps += 1
        self._alive = set()
        for name in self._update_alive(set()):
            yield self._first_turn(name, {}, infos)

    def step(self, actions: Mapping[str, Any]) -> Iterator[Turn]:
        result = self.env.step({self._ids[name]: action for name, action in actions.items()})
        names = ("observations", "rewards", "terminations", "truncations", "infos")
        self._observations, rewards, terminations, _, infos = _dicts(result, "step", *names)
        self.env_steps += 1
        turns = {}
        for name, agent in self._ids.items():
            if name in actions:
                outcome = [self._entry(part, name, what) for part, what in zip(result[1:4], names[1:4], strict=True)]
                observation = None if terminations[agent] else self._entry(self._observations, name, "observations")
                turns[name] = self._turn(name, observation, *outcome, infos.get(agent, {}))
        for name in self._update_alive({name for name, turn in turns.items() if turn.done}):
            if name not in turns:
                turns[name] = self._first_turn(name, rewards, infos)
        self._refuse_absent_pay(rewards, turns)
        yield from turns.values()

    def _observe(self) -> dict[str, Any]:
        return {name: self._observations[agent] for name, agent in self._ids.items() if agent in self._observations}

    def _first_turn(self, name: str, rewards: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Turn:
        agent = self._ids[name]
        observation = self._entry(self._observations, name, "observations")
        return self._turn(name, observation, rewards.get(agent, 0.0), False, False, infos.get(agent, {}))

    def _entry(self, by_agent: Mapping[Any, Any], name: str, what: str) -> Any:
        if self._ids[name] not in by_agent:
            raise _broken(f"agent '{name}' is in the game, but missing from the {what}")
        return by_agent[self._ids[name]]


class AECGame(Game):
    """A turn-based env. An agent that is done has to be stepped with None before the others go on."""

    def reset(self, seed: int | None) -> Iterator[Turn]:
        self.env.reset(seed=seed)
        self._alive = set()
        self._paid: dict[Any, float] = {}
        """By agent, the sum of `env.rewards` since its last turn, which `last()` should agree with."""
        self._told: dict[Any, float] = {}
        yield from self._turns()

    def step(self, actions: Mapping[str, Any]) -> Iterator[Turn]:
        (action,) = actions.values()
        self.env.step(action)
        yield from self._turns()

    def _observe(self) -> dict[str, Any]:
        return {name: self.env.observe(self._ids[name]) for name in self._alive}

    def _turns(self) -> Iterator[Turn]:
        env = self.env
        done: set[str] = set()
        while self._update_alive(done):
            self.env_steps += 1
            agent = env.agent_selection
            if (name := str(agent)) not in self._alive:
                raise _broken(f"agent '{name}' is selected, but is not in agents")
            try:
                last = env.last()
            except KeyError as error:
                if error.args != (agent,):
                    raise
                raise _broken(f"agent '{name}' is missing from the rewards, ends, infos or observations") from error
            turn = self._turn(name, *last)
            self._check_reward(agent, turn.reward)
            yield turn
            if not turn.done:
                return
            env.step(None)
            done = {name}

    def _check_reward(self, agent: Any, reward: float) -> None:
        self._refuse_absent_pay(self.env.rewards, self._alive)
        for each, paid in self.env.rewards.items():
            self._paid[each] = self._paid.get(each, 0.0) + paid
        expected, before = self._paid.pop(agent, 0.0), self._told.get(agent, 0.0)
        self._told[agent] = reward
        if _is_close(reward, expected):
            return
        if _is_close(reward, before + expected):
            raise _broken(
                f"last() gives agent '{agent}' rewards that it has had before. "
                "Begin step with self._cumulative_rewards[self.agent_selection] = 0"
            )
        self._findings.refuse(
            f"the reward that last() gives agent '{agent}' is not the sum of its env.rewards since its last turn. "
            "In step, clear the rewards first, and call _accumulate_rewards() at the end."
        )


def _is_close(reward: float, expected: Any) -> bool:
    return reward == expected or math.isclose(reward, expected, rel_tol=1e-3, abs_tol=1e-5)


def _space(env: Any, kind: str, agent: Any) -> Any:
    try:
        return getattr(env, f"{kind}_space")(agent)
    except (AttributeError, KeyError, TypeError) as error:
        raise _broken(f"{kind}_space() fails for agent '{agent}' ({type(error).__name__}: {error})") from error


def _dicts(result: Any, call: str, *names: str) -> tuple[Any, ...]:
    if not (isinstance(result, tuple) and len(result) == len(names) and all(isinstance(x, Mapping) for x in result)):
        raise _broken(f"{call} must return ({', '.join(names)}), each a dict by agent")
    return result


def _broken(problem: str) -> ConfigError:
    return ConfigError(f"the env breaks PettingZoo's API: {problem}.")
