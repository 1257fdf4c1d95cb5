"""The batch belongs to the run: how `total_envs` and `batch_size` are divided among the workers that are alive."""

import math
from collections.abc import Collection

from ray_a3c.config.settings import DERIVED, Config, settings_with

MIN_ROLLOUT_LENGTH = 16
"""Shorter rollouts lean too much on the critic, and their gradients cost more than their steps."""
MIN_VECTOR_ROLLOUT_LENGTH = 4
"""A worker with hundreds of envs has no such cost, and would otherwise make too few updates."""


def default_gradients_per_update(workers: int) -> int:
    """The fewest that hold staleness at 4, given that every other worker pushes once during a rollout."""
    return max(1, math.ceil((workers - 1) / 4))


def derive(config: Config, names: Collection[str], alive: int) -> dict[str, int]:
    """Work out the `DERIVED` settings in `names` for `alive` workers. The others are taken from `config`.

    Two workers each make a whole batch. More workers make two batches between them, so updates keep their size and
    their staleness. Once each has one env, rollouts shorten, and only after that does the batch grow.
    """
    values = {name: getattr(config, name) for name in settings_with(DERIVED)}
    planned = config.workers or 0
    if config.mode == "hogwild":  # each worker makes its own updates, so each needs a whole batch
        planned = alive = 2
    least = default_gradients_per_update(alive)
    if "gradients_per_update" in names:
        values["gradients_per_update"] = least
    if config.batch_size and config.total_envs and {"envs_per_worker", "rollout_length"} & set(names):
        if "envs_per_worker" in names:  # it follows the planned workers, as each env keeps its index
            values["envs_per_worker"] = math.ceil(config.total_envs / max(planned, 2))
        if "rollout_length" in names:
            longest = math.ceil(2 * config.batch_size / config.total_envs)
            filling = round(config.batch_size / values["envs_per_worker"])
            shortest = min(MIN_ROLLOUT_LENGTH, max(MIN_VECTOR_ROLLOUT_LENGTH, filling))
            if config.recurrent != "none":  # it learns to remember only what a rollout spans
                shortest = longest
            length = round(2 * config.batch_size / (values["envs_per_worker"] * max(alive, 2)))
            values["rollout_length"] = min(max(length, shortest), longest)
        if "gradients_per_update" in names:
            count = round(config.batch_size / (values["envs_per_worker"] * values["rollout_length"]))
            values["gradients_per_update"] = max(least, min(count, alive // 2))
    return {name: value for name, value in values.items() if name in names}
