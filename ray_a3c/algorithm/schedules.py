"""The learning rate: its schedule, and its adaptation to `target_kl`."""

import math

from ray_a3c.config import Config

KL_GAIN = 0.05
"""A batch whose KL is k times the target divides the learning rate by k to this power."""
MAX_KL_SHORTFALL = 300
"""A KL further below the target, such as 0, counts as only this many times smaller."""
MIN_LR_SCALE = 0.1


def learning_rate(config: Config, env_steps: int) -> float:
    progress = min(1.0, env_steps / (config.lr_decay_steps or config.total_steps))
    left = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return config.lr * (config.lr_final_fraction + (1 - config.lr_final_fraction) * left[config.lr_schedule])


def scale_for_kl(scale: float, kl: float, target: float, share: float) -> float:
    """The learning rate's next scale, after `share` of a batch has ended its epochs at this KL."""
    shortfall = target / max(kl, target / MAX_KL_SHORTFALL)
    return min(1.0, max(MIN_LR_SCALE, scale * math.pow(shortfall, KL_GAIN * share)))
