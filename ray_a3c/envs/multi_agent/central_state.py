"""What a central critic sees: the env's `state()`, or else every agent's observation."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, MultiBinary

from ray_a3c.envs.checks import ObservationReader, as_array
from ray_a3c.envs.multi_agent.games import Game
from ray_a3c.envs.spaces import assemble, leaves


class CentralState:
    def __init__(self, game: Game, observation_spaces: Any) -> None:
        """Reset the game, which is the only way to find out whether it has a state."""
        list(game.reset(seed=0))
        self._blanks: dict[str, Any] = {}
        """What stands for the observation of an agent that is not in the game. Empty if the env has a state."""
        self.space: Space
        try:
            state = game.env.state()
        except NotImplementedError:
            self._blanks = {name: _blank(observation_spaces[name]) for name in sorted(observation_spaces)}
            self.space = Dict(observations=observation_spaces, present=MultiBinary(len(self._blanks)))
        else:
            declared = getattr(game.env, "state_space", None)
            self.space = Box(-np.inf, np.inf, as_array(state).shape) if declared is None else declared
        self.reader = ObservationReader(self.space, "state")
        self._read_at: tuple[Game, int] | None = None
        self._latest: list[np.ndarray] = []

    def read(self, game: Game) -> list[np.ndarray]:
        """Read the state as a batch of one. The agents that move at once share one reading."""
        if self._read_at != (game, game.env_steps):
            self._latest = self.reader.read_one(self._observations(game) if self._blanks else game.env.state())
            self._read_at = game, game.env_steps
        return self._latest

    def _observations(self, game: Game) -> dict[str, Any]:
        seen = {name: observation for name, observation in game.observations().items() if observation is not None}
        return {"observations": self._blanks | seen, "present": [name in seen for name in self._blanks]}


def _blank(space: Space) -> Any:
    parts = leaves(space, "observation")
    return assemble(space, [np.zeros(leaf.shape, leaf.dtype) + getattr(leaf.space, "start", 0) for leaf in parts])
