"""The data that the objective learns from. All of it is in host arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Bootstrap(NamedTuple):
    """Observations that steps led to, but that the rollout did not act on. Returns bootstrap from their values."""

    times: np.ndarray
    rows: np.ndarray
    observations: list[np.ndarray]
    state: np.ndarray | None

    @staticmethod
    def joined(parts: "list[Bootstrap]") -> "Bootstrap":
        if len(parts) == 1:
            return parts[0]
        times, rows, observations, states = zip(*parts, strict=True)
        leaves = [np.concatenate(leaf) for leaf in zip(*observations, strict=True)]
        state = None if states[0] is None else np.concatenate(states)
        return Bootstrap(np.concatenate(times), np.concatenate(rows), leaves, state)


@dataclass(frozen=True)
class Rollout:
    """T steps of B envs. Arrays are [T, B, ...], and observations and rewards are the env's own."""

    observations: list[np.ndarray]
    masks: np.ndarray | None
    raw_actions: list[np.ndarray]
    log_probs: np.ndarray
    """Of the actions, under the behaviour policy: the weights that acted."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    """False for an entry that is not trained on: a step that only reset its env, a failed one, or padding."""
    restarted: np.ndarray
    """True where the next observation is the first of an episode."""
    first_state: np.ndarray | None
    last: Bootstrap
    """What follows the last step, for each of the B rows in order."""
    finals: list[Bootstrap]
    """The final observation of each episode that met a time limit."""
