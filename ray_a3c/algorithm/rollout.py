"""The data that the objective learns from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Bootstrap(NamedTuple):
    """An observation that a step led to, but that the rollout did not act on. Returns bootstrap from its value."""

    time: int | np.ndarray
    """One for all the rows, or one for each."""
    rows: list[int]
    observations: list[np.ndarray]
    state: Tensor | None


@dataclass(frozen=True)
class Rollout:
    """T steps of B envs. Arrays are [T, B, ...], and observations and rewards are the env's own."""

    observations: list[np.ndarray]
    masks: np.ndarray | None
    raw_actions: list[Tensor]
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    """False for an entry that is not trained on: a step that only reset its env, a failed one, or padding."""
    restarted: np.ndarray
    """True where the next observation is the first of an episode."""
    first_state: Tensor | None
    bootstraps: list[Bootstrap]
    """The last observations of the rollout, then the final ones of episodes that met a time limit."""
    samples_per_step: float = 1.0
    """With several agents, the moves for each env step. `batch_size` counts env steps."""
