"""How a run's windows and gradients grow as it goes on. Nothing here depends on its budget."""

import math

from ray_a3c.config import Config
from ray_a3c.messages import Pace

WIDENING_STEPS = 20_000
"""A window holds the root of the run's steps over this, in rollouts."""
STALENESS = 4
GROW = 0
MAXW = 1000


def pace_of(config: Config, env_steps: int, workers: int) -> tuple[Pace, int]:
    """The workers' pace, and the rollouts whose gradients make an update of a3c."""
    gradients = config.gradients_per_update or 1
    if config.epochs == 1:
        return Pace(), gradients
    window = min(MAXW, max(1, round(math.sqrt(env_steps / WIDENING_STEPS))))
    if config.mode == "a3c" and "gradients_per_update" not in (config.derived or ()):
        return Pace(window), gradients
    batch = gradients * (max(1, int(math.sqrt(env_steps / GROW))) if GROW else 1)
    fewest = math.ceil((workers - 1) / STALENESS) if config.mode == "a3c" else 1
    return Pace(window, max(1, min(window, batch // max(fewest, 1)))), batch
