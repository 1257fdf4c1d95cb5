"""How a run's windows, gradients and batch grow as it goes on. Nothing here depends on its budget."""

import math

from ray_a3c.config import Config
from ray_a3c.messages import GradientInfo, Pace

WIDENING_STEPS = 20_000
"""A window holds sqrt(steps / this) rollouts. One that is wide from the start holds the policy near old ones."""
STALENESS = 2
"""Larger and fewer gradients may not raise it further. With 4, HalfCheetah needs a quarter more steps."""
NOISE_SHARE = 0.25
"""The batch may grow to this share of the noise scale, at which a run needs a quarter more samples than at best."""
NOISE_MEMORY = 100
"""The noise scale follows about so many measurements, and the batch follows it once there have been as many."""
MAX_NOISE_SCALE = 1e6
"""The estimate while the signal is too faint to measure."""


class NoiseScale:
    """Estimates the gradient noise scale (McCandlish et al. 2018) from E|g|^2 = signal + noise / samples."""

    def __init__(self) -> None:
        self.measurements = 0
        self._signal = self._noise = self._usual = 0.0

    def add(self, info: GradientInfo) -> None:
        if info.noise is None:
            return
        norm = info.metrics["gradient_norm"]
        if not 0 < (size := norm * norm + info.noise) < math.inf:
            return
        # Gradients shrink by orders of magnitude in a run, and one large one must not outweigh hundreds.
        unit = max(self._usual or size, size / 10)
        self._usual = 0.9 * unit + 0.1 * size
        self._signal += (norm * norm - info.noise) / unit - self._signal / NOISE_MEMORY
        self._noise += info.noise * info.samples / unit - self._noise / NOISE_MEMORY
        self.measurements += 1

    @property
    def samples(self) -> float | None:
        """The estimate, or None until there is a measurement."""
        if not self.measurements:
            return None
        return self._noise / self._signal if self._signal * MAX_NOISE_SCALE > self._noise else MAX_NOISE_SCALE


def pace_of(config: Config, env_steps: int, workers: int, noise_scale: NoiseScale) -> Pace:
    """A gradient grows with the window, up to `batch_size` and for as long as staleness stays within its bound."""
    gradients = config.gradients_per_update or 1
    if config.epochs == 1:
        return Pace(batch=gradients)
    window = max(1, round(math.sqrt(env_steps / WIDENING_STEPS)))
    derived = config.derived or {}
    is_a3c = config.mode == "a3c"
    if not config.batch_size or "rollout_length" not in derived or (is_a3c and "gradients_per_update" not in derived):
        return Pace(window, batch=gradients)  # the batch is the user's
    growth = 1
    if noise_scale.measurements >= NOISE_MEMORY:
        growth = max(1, min(window, int(NOISE_SHARE * (noise_scale.samples or 0) / config.batch_size)))
    batch = growth * gradients
    fewest = max(1, workers // STALENESS) if is_a3c else 1
    largest = config.batch_size // (config.envs_per_worker * config.rollout_length)
    return Pace(window, max(1, min(window, largest, batch // fewest)), batch)
