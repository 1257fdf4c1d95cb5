"""A trained policy, the user's function and random play, all in one form."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from ray_a3c.envs.masks import MaskReader

Player = Callable[[Any, np.ndarray | None], Any]
"""Takes an observation and its flat action mask, and gives an action."""


def new_player(policy: Any, action_space: Space, seed: int, greedy: bool = False) -> Player:
    """A player for one episode, as it keeps a recurrent state. `policy` is "random", a function or a `Policy`."""
    if policy == "random":
        space = copy.deepcopy(action_space)
        space.seed(seed)
        masks = MaskReader(space)
        random = np.random.default_rng([seed, 1])
        return lambda _, mask: masks.made_legal(space.sample(), mask, random)
    if callable(policy):
        return lambda observation, mask: copy.deepcopy(policy(*copy.deepcopy((observation, mask))))
    seeded = policy.with_seed(seed)
    state = None

    def play(observation: Any, mask: np.ndarray | None) -> Any:
        nonlocal state
        action, state = seeded.act(observation, state, greedy, mask)
        return action

    return play
