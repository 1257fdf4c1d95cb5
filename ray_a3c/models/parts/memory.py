"""Refusing a network that cannot fit in memory, before the system ends the process that builds it."""

import psutil

from ray_a3c.errors import ConfigError

BYTES_PER_WEIGHT = 16
"""A float32 each for the weight, its gradient and the optimiser's two moments."""


def require_memory(weights: int) -> None:
    needed = weights * BYTES_PER_WEIGHT
    total = psutil.virtual_memory().total
    if needed > total:
        raise ConfigError(
            f"model: it is too large for memory. {weights:,} weights need {needed / 1e9:,.0f} GB to train, and this "
            f"machine has {total / 1e9:,.0f} GB. Use a smaller width, or smaller observation and action spaces."
        )
