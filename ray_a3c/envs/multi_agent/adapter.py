"""The adapter for PettingZoo envs. A row is one agent in one env."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

import numpy as np

from ray_a3c.envs.agents import Player, game_result, side_return
from ray_a3c.envs.checks import info_numbers
from ray_a3c.envs.contract import Envs, Episode, Step
from ray_a3c.envs.layers import require_distinct
from ray_a3c.envs.masks import with_mask
from ray_a3c.envs.multi_agent.central_state import CentralState
from ray_a3c.envs.multi_agent.games import Game, Turn
from ray_a3c.envs.multi_agent.turns import TurnReader
from ray_a3c.envs.spaces import assemble, leaves


@dataclass
class Match:
    """One episode: who plays the agents that are not learning in it, and how it stands."""

    opponents: dict[str, Player] = field(default_factory=dict)
    past_opponent: int | None = None
    """The id in the pool, if the opponent is a past policy."""
    returns: dict[str, float] = field(default_factory=dict)
    numbers: dict[str, dict[str, float]] = field(default_factory=dict)
    """By agent, those of its last `info`."""
    actions: dict[str, Any] = field(default_factory=dict)
    """By agent whose turn it is. Opponents have answered already, and the others hold None."""

    def episode(self, length: int, row: int = 0) -> Episode:
        """Score the finished game. A fixed opponent's returns are left out."""
        own = self.returns.keys() - self.opponents.keys()
        scored = self.returns if self.past_opponent is not None else own
        infos = [numbers for agent, numbers in self.numbers.items() if agent in scored]
        names = dict.fromkeys(name for numbers in infos for name in numbers)
        return Episode(
            side_return(self.returns, scored),
            length,
            {name: fmean(numbers[name] for numbers in infos if name in numbers) for name in names},
            {agent: value for agent, value in self.returns.items() if agent in scored},
            None if self.past_opponent is None else (self.past_opponent, game_result(self.returns, own)),
            row,
        )


class PolicyRows:
    """The rows of one policy: its first agent in each env, then its second, and so on."""

    def __init__(self, reader: TurnReader, agents: int, envs: int, first: int, state: CentralState | None) -> None:
        self.reader = reader
        self.count = agents * envs
        self.span = slice(first, first + self.count)
        """Their place among all rows."""
        self.masks: np.ndarray | None = None
        self._changing = reader.observations.empty(self.count)
        identity = [np.arange(agents).repeat(envs)] if agents > 1 else []
        states = state.reader.empty(self.count) if state else []
        self.observations = [*self._changing, *identity, *states]
        """As the network takes them: the agent's own leaves, which of the sharing agents it is, and the state."""
        self._changing += states

    def write(self, row: int, observation: list[np.ndarray], mask: np.ndarray | None) -> None:
        for array, value in zip(self._changing, observation, strict=True):
            array[row] = value[0]
        self.masks = with_mask(self.masks, self.count, row, mask)


class MultiAgentEnvs(Envs):
    """Steps a batch of games. Only the rows that are `acting` move, and `step` takes each policy's action leaves.

    A row of a `Step` is `valid` when the agent's next turn has come, which completes its last move. That may be many
    steps after the move, and the reward is all that was paid in between.
    """

    def _build(self) -> None:
        count = self.spec.count
        envs = [self._retry(index, partial(self._env, index)) for index in range(count)]
        require_distinct(envs)
        self.spaces = Game.of(envs[0], self.findings).spaces(self.source.policies)
        self._state = None
        if self.source.central_critic:
            self._state = self._retry(0, self._try_state)
            self.spaces = replace(self.spaces, state=self._state.space)
        assert self.spaces.agents is not None
        self.agents = self.spaces.agents
        self.policies: list[PolicyRows] = []
        self._rows: dict[str, tuple[int, int]] = {}
        """By agent, its policy, and its row for the first env among that policy's."""
        for index, group in enumerate(self.agents.groups):
            reader = TurnReader(self.spaces.of(group[0]), self.findings)
            self.policies.append(PolicyRows(reader, len(group), count, len(self._rows) * count, self._state))
            self._rows |= {agent: (index, place * count) for place, agent in enumerate(group)}
        leaf_counts = [len(leaves(rows.reader.spaces.action, "action")) for rows in self.policies]
        self._action_spans = [slice(*ends) for ends in pairwise(accumulate(leaf_counts, initial=0))]
        self.acting = np.zeros(len(self._rows) * count, bool)
        self.moves = 0
        """Of all agents, opponents included."""
        self.new_match: Callable[[], Match] = Match
        self._games: dict[int, Game] = {}
        self._matches: dict[int, Match] = {}

    def _try_state(self) -> CentralState:
        game = Game.of(self._env(0), self.findings)
        self.spec.timer.begin("reset", self.spec.first.index)
        return CentralState(game, self.spaces.observation)

    def _reset(self) -> None:
        for index in range(self.spec.count):
            self._begin_episode(index, seeded=True)

    def _step(self, actions: list[np.ndarray]) -> Step:
        step = Step(np.zeros(len(self.acting)), *np.zeros((4, len(self.acting)), bool))
        by_policy = [actions[span] for span in self._action_spans]
        self.acting[:] = False
        for index in range(self.spec.count):
            match = self._matches[index]
            moves, match.actions = match.actions, {}
            for agent in moves.keys() - match.opponents.keys():
                policy, first = self._rows[agent]
                parts = [part[first + index] for part in by_policy[policy]]
                moves[agent] = assemble(self.policies[policy].reader.spaces.action, parts)
            try:
                self.spec.timer.begin("step", self.spec.first.index + index)
                self._dispatch_turns(index, self._games[index].step(moves), step)
            except Exception as error:
                self._drop_episode(index, error, step)
                continue
            self.moves += len(moves)
            self._lengths[index] += len(moves)
            if self._games[index].is_over:
                step.episodes.append(match.episode(self._finish_episode(index, {}).length, index))
                self._begin_episode(index, seeded=False)
        self.spec.timer.end()
        return step

    def _dispatch_turns(self, index: int, turns: Iterator[Turn], step: Step | None) -> None:
        match = self._matches[index]
        for turn in turns:
            agent = turn.agent
            policy, first = self._rows[agent]
            match.returns[agent] = match.returns.get(agent, 0.0) + turn.reward
            if turn.done:
                match.numbers[agent] = info_numbers(turn.info)
            else:
                player = match.opponents.get(agent)
                match.actions[agent] = player and self.policies[policy].reader.answer(turn, player)
            if agent not in match.opponents:
                self._observe_turn(self.policies[policy], first + index, self._games[index], turn, step)

    def _observe_turn(self, rows: PolicyRows, own_row: int, game: Game, turn: Turn, step: Step | None) -> None:
        row = rows.span.start + own_row
        if not turn.terminated:
            observation, mask = rows.reader.read(turn)
            rows.write(own_row, observation + (self._state.read(game) if self._state else []), mask)
        self.acting[row] = not turn.done
        if step is not None and not step.valid[row]:
            step.valid[row] = True
            step.rewards[row] = turn.reward
            step.terminated[row] = turn.terminated
            step.truncated[row] = turn.truncated
            step.restarted[row] = turn.done
            if turn.truncated and not turn.terminated:
                step.finals[row] = [array[own_row : own_row + 1].copy() for array in rows.observations]

    def _drop_episode(self, index: int, error: Exception, step: Step) -> None:
        rows = slice(index, None, self.spec.count)
        step.rewards[rows] = step.valid[rows] = step.terminated[rows] = step.truncated[rows] = False
        step.restarted[rows] = True
        step.finals = {row: final for row, final in step.finals.items() if step.valid[row]}
        self._note_failure(index, error)
        self._begin_episode(index, seeded=True)

    def _begin_episode(self, index: int, seeded: bool) -> None:
        def attempt() -> None:
            if is_new := index not in self._envs or index not in self._games:
                self._games[index] = Game.of(self._env(index), self.findings)
                self.require_spaces(self.spaces, self._games[index].spaces(self.source.policies))
            seed = int(self.spec.seeds.integers(2**31)) if seeded or is_new else None
            self._matches[index] = Match(match.opponents, match.past_opponent)
            self.acting[index :: self.spec.count] = False
            self.spec.timer.begin("reset", self.spec.first.index + index)
            self._dispatch_turns(index, self._games[index].reset(seed), None)

        self.spec.timer.end()
        match = self.new_match()  # it may ask the learner, whose loss is no fault of the env
        self._retry(index, attempt)
