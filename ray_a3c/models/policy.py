"""A trained policy, as users hold it."""

from typing import Any

import numpy as np
import torch

from ray_a3c.envs.checks import MaskReader, ObservationReader
from ray_a3c.envs.spaces import Spaces, assemble
from ray_a3c.models.network import Network


class Policy:
    """Takes what the env gives and gives what the env takes. Acting changes nothing that was learned."""

    def __init__(self, network: Network, spaces: Spaces, seed: int | None = None) -> None:
        self._network = network
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self._observations = ObservationReader(spaces.observation)
        self._masks = MaskReader(spaces.action)
        self._random = np.random.default_rng(seed)

    @torch.inference_mode()
    def act(
        self, observation: Any, state: np.ndarray | None = None, greedy: bool = False, mask: Any = None
    ) -> tuple[Any, np.ndarray | None]:
        """The action for one observation, and the state to pass with the next.

        Pass `state=None` at the start of an episode. `mask` is the env's `info["action_mask"]`.
        """
        network = self._network
        choices, memory = network.act(
            [torch.from_numpy(array) for array in self._observations.read_one(observation)],
            network.initial_state(1) if state is None else torch.tensor(state, dtype=torch.float32)[None],
            None if mask is None else torch.from_numpy(self._masks.read(mask))[None],
            None if greedy else network.distribution.noise(self._random, (1,)),
        )
        actions = [action.numpy()[0] for action in network.distribution.to_env(choices)]
        return assemble(self.action_space, actions), None if memory is None else memory.numpy()[0]
