"""Playing one game of a multi-agent env, alone or against an opponent."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ray_a3c.envs.agents import Player, game_result
from ray_a3c.envs.checks import info_numbers
from ray_a3c.envs.multi_agent.adapter import Match
from ray_a3c.envs.multi_agent.games import Game, Turn
from ray_a3c.envs.multi_agent.turns import TurnReader
from ray_a3c.inference.episodes import EpisodePlayer, Played, seed_own_generators
from ray_a3c.inference.video import VideoWriter
from ray_a3c.models.saved_policy import player_for


@dataclass
class GamePlayer(EpisodePlayer):
    """Plays a multi-agent env. Against an opponent, the policy takes each side in turn, and only it is scored."""

    def __post_init__(self) -> None:
        assert self.spaces.agents is not None
        self._agents = self.spaces.agents
        self._game = Game.of(self.env, self.findings)
        self._readers = {agent: TurnReader(self.spaces.of(agent), self.findings) for agent in self._agents.names}

    def play(self, index: int, env_seed: int, policy_seed: int, writer: VideoWriter) -> Played:
        names = self._agents.names
        opponent = self.opponent
        side = names if opponent is None else self._agents.sides[index % len(self._agents.sides)]
        players = {}
        for agent, seed in zip(names, np.random.SeedSequence(policy_seed).generate_state(len(names)), strict=True):
            who, greedy = (self.policy, self.greedy) if opponent is None or agent in side else (opponent, False)
            players[agent] = player_for(who, agent, self.spaces.of(agent).action, int(seed), greedy)
        match = Match({agent: player for agent, player in players.items() if agent not in side})
        length = self._play_out(match, players, env_seed, writer)
        result = None if opponent is None else game_result(match.returns, side)
        return Played(match.episode(length), self._game.is_over, result)

    def _play_out(self, match: Match, players: dict[str, Player], seed: int, writer: VideoWriter) -> int:
        """Play `match` to its end or to `max_steps`, and return its length."""
        run = self.isolation.run
        run(seed_own_generators, self.env, seed)
        turns = run(_own_copies, self._game.reset(seed))
        length = 0
        while True:
            run(writer.add_frame)
            for turn in turns:
                match.returns[turn.agent] = match.returns.get(turn.agent, 0.0) + turn.reward
                match.numbers[turn.agent] = info_numbers(turn.info, limit=None)
            if self._game.is_over or length >= self._limit:
                return length
            moving = [turn for turn in turns if not turn.done]
            actions = {turn.agent: self._readers[turn.agent].answer(turn, players[turn.agent]) for turn in moving}
            length += len(actions)
            self.on_step(length)
            turns = run(_own_copies, self._game.step(actions))


def _own_copies(turns: Iterator[Turn]) -> list[Turn]:
    return [turn._replace(observation=copy.deepcopy(turn.observation), info=dict(turn.info)) for turn in turns]
