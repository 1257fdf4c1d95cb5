"""A trial's settings and its size."""

from collections.abc import Mapping
from typing import Any, get_origin

from ray_a3c.config.settings import CLAMPED, Config, require_setting, settings_with
from ray_a3c.errors import ConfigError, logger
from ray_a3c.runs.migrate import DROPPED_SETTINGS
from ray_a3c.runtime.cluster.capacity import Capacity, learner_resources, worker_bundle

LEARNERS_PER_GPU = 8
PROCESS_BYTES = 300 * 2**20
"""About the memory of a trial's own process, and of its learner."""


def nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each dotted key, such as `env_kwargs.demand`, laid over the mapping that it reaches into."""
    result = {key: value for key, value in settings.items() if "." not in key and key not in DROPPED_SETTINGS}
    for key in sorted(key for key in settings if "." in key):
        setting, *path = key.split(".")
        require_setting(setting)
        if get_origin(Config.model_fields[setting].annotation) is not dict or not all(path):
            raise ConfigError(f"'{key}' is no setting. A dot reaches into keyword arguments, as in env_kwargs.demand.")
        owner = result
        for name in (setting, *path[:-1]):
            if not isinstance(inner := owner.get(name, {}), Mapping):
                raise ConfigError(f"'{key}' reaches into {name}, which is not a mapping.")
            owner[name] = dict(inner)  # a copy, because other trials share it
            owner = owner[name]
        owner[path[-1]] = settings[key]
    return result


def trial_config(settings: Mapping[str, Any]) -> Config:
    """A trial's settings. PBT multiplies values and does not know their bounds, so they are clamped."""
    for key in settings.keys() & DROPPED_SETTINGS:
        logger.warning("%s is no longer a setting, so this trial does without it", key)
    settings = nested({key: value for key, value in settings.items() if key != "metric"})
    for key in settings.keys() & settings_with(CLAMPED):
        value = settings[key]
        is_fraction = any(getattr(bound, "le", None) == 1 for bound in Config.model_fields[key].metadata)
        if is_fraction and isinstance(value, float) and value > 1:
            logger.warning("%s is %g, above its limit, so this trial uses 1", key, value)
            settings[key] = 1.0
        elif not is_fraction and type(value) in (int, float) and 0 <= value < 1e9:
            settings[key] = max(1, round(value))
    config = Config(**settings)
    return config.replace(
        workers=1 if config.workers is None else config.workers,
        device="cuda" if config.device == "cuda" else "cpu",  # a GPU would limit how many trials run at once
        min_workers=None,
        address=None,
    )


def bundles(config: Config, capacity: Capacity, node: dict[str, float]) -> list[dict[str, float]]:
    """What the trial's own process, its learner and each of its workers take. The first two stay on `node`."""
    learner = learner_resources(config, capacity)
    gpus = learner["num_gpus"] if config.gpus_per_worker else learner["num_gpus"] / LEARNERS_PER_GPU
    # Reserving memory is what limits the trials at once, since neither process needs a CPU of its own.
    memory = min(PROCESS_BYTES * (2 if config.workers else 1), node.get("memory", 0))
    if not config.workers:
        return [{"CPU": config.cpus_per_worker, "GPU": max(gpus, config.gpus_per_worker), "memory": memory}]
    cpus = learner["num_cpus"] if node.get("CPU", 0) >= 1 else 0
    return [{"memory": memory}, {"CPU": cpus, "GPU": gpus}, *(worker_bundle(config) for _ in range(config.workers))]


def trials_that_fit(config: Config, capacity: Capacity, node: dict[str, float]) -> int:
    """How many trials can run at once. None is an error, as Tune would wait for ever. `node` is Tune's own."""
    wanted = bundles(config, capacity, node)
    subject = f"a trial of {config.workers} worker(s) needs"
    counts = []
    for name in ("CPU", "GPU"):
        if any(amounts := [bundle.get(name, 0) for bundle in wanted]):
            advice = f"Use fewer workers, smaller shares of a {name}, or a larger cluster."
            counts.append(capacity.require(name, amounts, subject, advice))
    for name in ("CPU", "GPU", "memory"):
        if needed := sum(bundle.get(name, 0) for bundle in wanted[:2]):
            counts.append(Capacity([node]).fit(name, needed))
            if not counts[-1]:
                raise ConfigError(
                    f"{subject} {needed:g} {name}s on the node that runs Tune, which has {node.get(name, 0):g}. Use "
                    f"{'workers: 1' if name == 'CPU' else 'device: cpu'}, or run the search on another node."
                )
    return min(counts)
