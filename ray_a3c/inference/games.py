"""Playing seeded games of a multi-agent env, alone or against an opponent."""

import contextlib
import copy
import functools
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.envs.agents import DRAW, LOSS, WIN, game_result
from ray_a3c.envs.checks import info_numbers
from ray_a3c.envs.contract import agent_return
from ray_a3c.envs.isolation import Isolation, global_generators
from ray_a3c.envs.multi_agent.adapter import Match
from ray_a3c.envs.multi_agent.games import Game, Turn
from ray_a3c.envs.multi_agent.turns import TurnReader
from ray_a3c.envs.players import Player
from ray_a3c.envs.spaces import Spaces
from ray_a3c.inference.episodes import episode_seeds, in_episode, seed_own_generators
from ray_a3c.inference.results import Evaluation
from ray_a3c.inference.video import VideoWriter
from ray_a3c.models.saved_policy import AnyPolicy, player_for

logger = logging.getLogger("ray_a3c")


def play_games(
    policy: AnyPolicy,
    opponent: AnyPolicy | None,
    env: Any,
    spaces: Spaces,
    episodes: int,
    *,
    seed: int,
    max_steps: int,
    isolation: Isolation,
    greedy: bool = False,
    on_step: Callable[[int], None] = lambda length: None,
    env_steps: int | None = None,
    video: Path | None = None,
) -> Evaluation:
    """As `play_episodes`. Against an opponent, `policy` takes each side in turn, and only its own agents are scored."""
    assert spaces.agents is not None
    names = spaces.agents.names
    sides = spaces.agents.sides
    runner = _GameRunner(env, spaces, max_steps, isolation, on_step)
    played = []
    results: Counter[float] = Counter()
    capped = 0
    for number, (env_seed, policy_seed) in enumerate(episode_seeds(seed, episodes)):
        side = names if opponent is None else sides[number % len(sides)]
        players = {}
        for agent, own_seed in zip(names, np.random.SeedSequence(policy_seed).generate_state(len(names)), strict=True):
            who, is_greedy = (policy, greedy) if opponent is None or agent in side else (opponent, False)
            players[agent] = player_for(who, agent, spaces.of(agent).action, int(own_seed), is_greedy)
        match = Match({agent: player for agent, player in players.items() if agent not in side})
        writer = VideoWriter(env, video / f"episode-{number + 1}.mp4" if video else None)
        with contextlib.closing(writer), global_generators(env_seed), in_episode(number + 1):
            played.append(match.episode(runner.play(match, players, env_seed, writer)))
        capped += not runner.game.is_over
        results[game_result(match.returns, side)] += 1
    numbers = dict.fromkeys(name for episode in played for name in episode.info)
    return Evaluation.of(
        returns=[episode.return_ for episode in played],
        lengths=[episode.length for episode in played],
        capped=capped,
        infos={name: [episode.info.get(name) for episode in played] for name in numbers},
        env_steps=env_steps,
        seed=int(seed),
        agent_returns={agent: mean for agent in names if (mean := agent_return(played, agent)) is not None},
        **({} if opponent is None else {"wins": results[WIN], "draws": results[DRAW], "losses": results[LOSS]}),
    )


class _GameRunner:
    def __init__(
        self, env: Any, spaces: Spaces, max_steps: int, isolation: Isolation, on_step: Callable[[int], None]
    ) -> None:
        assert spaces.agents is not None
        warn = functools.cache(logger.warning)
        self.game = Game.of(env, warn)
        self._readers = {agent: TurnReader(spaces.of(agent), warn) for agent in spaces.agents.names}
        self._max_steps = max_steps
        self._run = isolation.run
        self._on_step = on_step

    def play(self, match: Match, players: dict[str, Player], seed: int, writer: VideoWriter) -> int:
        """Play `match` to its end or to `max_steps`, and return its length."""
        length = 0
        env = self.game.env
        spaces = [get(agent) for agent in env.possible_agents for get in (env.observation_space, env.action_space)]
        self._run(seed_own_generators, env, spaces, seed)
        turns = self._run(_own_copies, self.game.reset(seed))
        while True:
            self._run(writer.add_frame)
            for turn in turns:
                match.returns[turn.agent] = match.returns.get(turn.agent, 0.0) + turn.reward
                match.numbers[turn.agent] = info_numbers(turn.info, limit=None)
            if self.game.is_over or length >= self._max_steps:
                return length
            moving = [turn for turn in turns if not turn.done]
            actions = {turn.agent: self._readers[turn.agent].answer(turn, players[turn.agent]) for turn in moving}
            length += len(actions)
            self._on_step(length)
            turns = self._run(_own_copies, self.game.step(actions))


def _own_copies(turns: Iterator[Turn]) -> list[Turn]:
    return [turn._replace(observation=copy.deepcopy(turn.observation), info=dict(turn.info)) for turn in turns]
