"""Checking a turn's observation and mask, and the action with which an opponent answers it."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from ray_a3c.envs.agents import Player
from ray_a3c.envs.checks import BadOutput, ObservationReader, lost_readings
from ray_a3c.envs.findings import Findings
from ray_a3c.envs.mask_finder import MaskFinder
from ray_a3c.envs.multi_agent.games import Turn
from ray_a3c.envs.spaces import Spaces, assemble
from ray_a3c.errors import ConfigError


class TurnReader:
    """Reads the turns of one policy's agents."""

    def __init__(self, spaces: Spaces, findings: Findings) -> None:
        self.spaces = spaces
        self.observations = ObservationReader(spaces.observation, findings=findings)
        self._actions = ObservationReader(spaces.action, "action")
        self._masks = MaskFinder(spaces, findings)
        is_plain = isinstance(spaces.action, Discrete) and spaces.action.start == 0
        self._plain_actions = frozenset(range(self._masks.reader.size * is_plain))
        """Those of an ordinary `Discrete`, which are quick to check."""
        self._findings = findings
        self._inspected = False

    def read(self, turn: Turn) -> tuple[list[np.ndarray], np.ndarray | None]:
        """The observation as a batch of one, and the flat mask if the agent is to move and has one."""
        try:
            observation = self.observations.read_one(turn.observation)
            if not self._inspected:
                self._inspected = True
                for problem in lost_readings(self.spaces.observation, turn.observation):
                    self._findings.refuse(f"agent '{turn.agent}': {problem}")
            if turn.done or not self._masks.may_find(turn.info):
                return observation, None
            return observation, self._masks.find(turn.info, None, observation, 0)
        except BadOutput as error:
            raise BadOutput(f"agent '{turn.agent}': {error}") from None

    def answer(self, turn: Turn, player: Player) -> Any:
        """Ask a player for its action, and refuse an illegal one, which many envs would count as a lost game."""
        _, mask = self.read(turn)
        action = player(turn.observation, mask)
        if type(action) in (int, np.int64) and action in self._plain_actions and (mask is None or mask[action]):
            return action
        try:
            parts = [part[0] for part in self._actions.read_one(action)]
            if mask is not None and not self._masks.reader.allows(action, mask):
                raise BadOutput("its action mask forbids that")
        except BadOutput as error:
            raise ConfigError(f"the player of agent '{turn.agent}' chose {action!r}, but {error}.") from None
        typed = zip(parts, self._actions.leaves, strict=True)
        return assemble(self.spaces.action, [part.astype(leaf.space.dtype) for part, leaf in typed])
