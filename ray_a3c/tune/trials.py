"""A trial's settings and its size."""

import logging
from collections.abc import Mapping
from typing import Any

from ray_a3c.config import Config
from ray_a3c.errors import ConfigError
from ray_a3c.runtime.placement import Capacity, learner_resources, worker_bundle

_FRACTIONS = ("gamma", "gae_lambda", "lr_final_fraction")
_COUNTS = ("rollout_length", "epochs", "envs_per_worker", "gradients_per_update")
logger = logging.getLogger("ray_a3c")


def trial_config(settings: Mapping[str, Any]) -> Config:
    """PBT multiplies values and does not know their bounds, so they are brought back inside them."""
    settings = dict(settings)
    for key, value in settings.items():
        if key in _FRACTIONS and isinstance(value, float) and value > 1:
            logger.warning("%s is %g, above its limit, so this trial uses 1", key, value)
            settings[key] = 1.0
        elif key in _COUNTS and type(value) in (int, float) and 0 <= value < 1e9:
            settings[key] = max(1, round(value))
    config = Config(**settings)
    return config.replace(
        workers=1 if config.workers is None else config.workers,
        device="cuda" if config.device == "cuda" else "cpu",  # one GPU would let only one trial run at a time
        min_workers=None,
        address=None,
    )


def bundles(config: Config, capacity: Capacity) -> list[dict[str, float]]:
    """What the trial's own process, its learner and each of its workers take."""
    learner = learner_resources(config, capacity)
    learner_bundle = {"CPU": learner["num_cpus"], "GPU": learner["num_gpus"]}
    if not config.workers:
        return [{"CPU": config.cpus_per_worker, "GPU": max(learner["num_gpus"], config.gpus_per_worker)}]
    return [{}, learner_bundle, *(worker_bundle(config) for _ in range(config.workers))]


def trials_that_fit(config: Config, capacity: Capacity) -> int:
    """Tune would only warn of a trial that can never start, and wait."""
    fits = []
    for name in ("CPU", "GPU"):
        amounts = [bundle.get(name, 0) for bundle in bundles(config, capacity)]
        if needed := sum(amounts):
            fits.append(int(capacity.most(name) / needed + 1e-9) if capacity.fit(name, max(amounts)) else 0)
            if not fits[-1]:
                raise ConfigError(
                    f"a trial of {config.workers} worker(s) needs {needed:g} {name}s, and {capacity.name} has "
                    f"{capacity.most(name):g}. Use fewer workers, smaller shares of a {name}, or a larger cluster."
                )
    return min(fits)
