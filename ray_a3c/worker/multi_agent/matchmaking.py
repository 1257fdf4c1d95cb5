"""A worker's choice of who plays each new game: the current policy alone, a past one, or a fixed opponent."""

import itertools
from collections.abc import Callable

import numpy as np

from ray_a3c.envs.multi_agent.adapter import Match
from ray_a3c.messages import RunSpec, WorkerId
from ray_a3c.models.saved_policy import AnyPolicy, PolicyState, SavedPolicy, player_for


class Matchmaker:
    def __init__(self, spec: RunSpec, worker: WorkerId, fetch: Callable[[int], PolicyState | None]) -> None:
        """`fetch` gets a past policy from the learner. It gives None for one that has left the pool meanwhile."""
        agents = spec.network.spaces.agents
        assert agents is not None
        self._spec = spec
        self._fetch = fetch
        self._random = np.random.default_rng([spec.config.seed, *worker, 2])
        self._names = agents.names
        self._sides = itertools.islice(itertools.cycle(agents.sides), worker.index, None)
        self._chances: dict[int, float] = {}
        self._fetched: dict[int, SavedPolicy | None] = {}

    def set_pool(self, chances: dict[int, float]) -> None:
        self._chances = chances
        self._fetched = {number: policy for number, policy in self._fetched.items() if number in chances}

    def new_match(self) -> Match:
        if self._chances and self._random.random() < (self._spec.config.past_opponents or 0):
            number = int(self._random.choice(list(self._chances), p=list(self._chances.values())))
            if number not in self._fetched:
                state = self._fetch(number)
                self._fetched[number] = SavedPolicy(self._spec.network, state) if state else None
            if opponent := self._fetched[number]:
                return self._against(opponent, number)
        return Match() if self._spec.opponent is None else self._against(self._spec.opponent)

    def _against(self, opponent: AnyPolicy, past_opponent: int | None = None) -> Match:
        """A game against `opponent`. The learning policy takes each side in turn."""
        side = next(self._sides)
        spaces = self._spec.network.spaces
        players = {
            agent: player_for(opponent, agent, spaces.of(agent).action, int(self._random.integers(2**31)))
            for agent in self._names
            if agent not in side
        }
        return Match(players, past_opponent)
