"""From the settings that the user gave to those that the run has. Nothing here writes or starts anything."""

import copy
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.spaces import Box

from ray_a3c.config.batch import derive
from ray_a3c.config.files import is_placeholder, plain, plain_settings, require_saved_kwargs
from ray_a3c.config.import_paths import import_path
from ray_a3c.config.presets import with_following, with_preset
from ray_a3c.config.secrets import without_secrets
from ray_a3c.config.settings import DERIVED, FIXED, LIVE, Code, Config, given, overridden, settings_with
from ray_a3c.envs.sources.source import EnvSource, resolve_env
from ray_a3c.envs.spaces import Leaf, Spaces, categories, leaves
from ray_a3c.errors import ConfigError, did_you_mean
from ray_a3c.imitation.demonstrations import check_demonstrations
from ray_a3c.inference.opponents import is_run, load_opponent
from ray_a3c.messages import Probe, RunSpec
from ray_a3c.models.saved_policy import AnyPolicy
from ray_a3c.models.spec import Architecture, NetworkSpec, resolve_model
from ray_a3c.runs.checkpoint_format import PolicyFile
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import holds_run, new_run_path, require_unused, run_path
from ray_a3c.runs.settings import saved_settings
from ray_a3c.runtime.cluster.capacity import Capacity, with_workers
from ray_a3c.runtime.cluster.machine import ray_is_running, usable_cpus
from ray_a3c.training.warm_start import warm_start

OPPONENTS = ("opponent", "eval_opponent")
PAST_OPPONENTS = 0.2
BYTES_PER_INPUT = 24
BYTES_PER_OUTPUT = 48
"""For each sample of a gradient, with the copies that noise, masks, normalisers and the backward pass make."""
_TRAINING_METRICS = ("return_mean", "length_mean", "elo")
_METRICS = ("eval/return_mean", "eval/length_mean", "eval/win_rate", "eval/loss_rate", *_TRAINING_METRICS)
_METRIC_FAMILIES = ("eval/info/", "eval/return/", "info/", "return/", "custom/", "loss/")


class Request(NamedTuple):
    """A run that has passed every check that needs no env and no Ray."""

    config: Config
    source: EnvSource
    run_dir: Path
    resuming: bool
    callbacks: list[Code]
    """They stay in this process, so `config` has only their import paths."""
    eval_source: EnvSource | None
    opponent: AnyPolicy | None
    eval_opponent: AnyPolicy | None
    warm_start: PolicyFile | None


def before_start(config: Config, resume: bool) -> Request:
    if resume and config.run_dir is None:
        raise ConfigError("--resume needs a run_dir, to know which run to continue.")
    run_dir = run_path(config.run_dir) if config.run_dir else new_run_path(config)
    # A resume or an evaluation may start in another folder.
    config = config.replace(**{key: run_path(value) for key in OPPONENTS if is_run(value := getattr(config, key))})
    if resuming := resume and holds_run(run_dir):
        config = continued(config, run_dir)
    else:
        require_unused(run_dir)
        check_demonstrations(config)
    config, first = (config, None) if resuming and Checkpoints(run_dir).paths() else warm_start(config)
    config, source = check_code(config)
    check_mode(config)
    check_evaluation(config)
    eval_source = None
    if config.eval_steps:
        require_saved_kwargs(config, "eval_env_kwargs")
        eval_source = resolve_env(config.replace(env_kwargs=config.env_kwargs | config.eval_env_kwargs))
    if config.workers == 0 or not (config.address or ray_is_running()):
        with_workers(config, this_machine(config))  # refuse what cannot fit before Ray starts
    check_copies(config, source)
    opponent, eval_opponent = load_opponents(config)
    sendable = config.replace(callbacks=[import_path(callback) for callback in config.callbacks])
    rival = opponent if eval_opponent is None else eval_opponent
    return Request(sendable, source, run_dir, resuming, config.callbacks, eval_source, opponent, rival, first)


def load_opponents(config: Config) -> list[AnyPolicy | None]:
    return [load_opponent(getattr(config, key), key, config.trust_code, config.model) for key in OPPONENTS]


def changed(config: Config, settings: dict[str, Any]) -> Config:
    """Check a change to a running run's settings, and return the new settings."""
    config = config.replace(**with_following(dict(config), settings))
    for key in settings.keys() - settings_with(LIVE):
        raise ConfigError(f"{key} cannot change while a run trains. These can: {', '.join(settings_with(LIVE))}.")
    check_evaluation(config)
    if settings.get("gradients_per_update") is not None:
        check_mode(config)
    elif "gradients_per_update" in settings and config.mode == "a3c":
        derived = derive(config, ["gradients_per_update"], config.workers or 0)
        config = config.replace(**derived, derived={**(config.derived or {}), **derived})
    return config


def continued(config: Config, run_dir: Path) -> Config:
    """The saved run's settings, with those of `config` that may change."""
    saved, changes, spelt = saved_settings(run_dir), given(without_derived(config)), plain_settings(config)
    for key in settings_with(FIXED):
        if changes.get(key) is None:
            changes.pop(key, None)
        elif spelt[key] != plain(saved[key]) and not is_placeholder(saved[key]):
            old, new = without_secrets(plain(saved[key])), without_secrets(spelt[key])
            raise ConfigError(
                f"{key} cannot change in a resume: the run has {old!r}, not {new!r}. "
                "Start a new run, with --warm-start to keep the weights."
            )
    if "workers" in changes:
        saved["min_workers"] = None
    return Config(**overridden(saved, with_following(saved, changes)))


def without_derived(config: Config) -> Config:
    """`config` without the values that an earlier run derived, so that they follow this run's workers."""
    derived = config.derived or {}
    for key in derived.keys() - settings_with(DERIVED):
        raise ConfigError(f"derived can hold only {', '.join(settings_with(DERIVED))}, not '{key}'.")
    settings = {key: value for key, value in given(config).items() if key not in derived or derived[key] != value}
    return Config(**{key: value for key, value in settings.items() if key != "derived"})


def check_code(config: Config) -> tuple[Config, EnvSource]:
    """Find the env and the model. Atari's preset is known by the id, and says how the env is built."""
    config = without_derived(config)
    require_saved_kwargs(config, "env_kwargs", "model_kwargs")
    resolve_model(config)
    source = resolve_env(config)
    if source.is_atari:
        config = with_preset(config, config.preset or "atari")
        source = resolve_env(config)
    return config, source


def check_copies(config: Config, source: EnvSource) -> None:
    """Refuse what cannot be sent to a worker. Even in this process, each env gets its own copy of its arguments."""
    parts = {f"env_kwargs[{name!r}]": value for name, value in config.env_kwargs.items()}
    make_copy: Callable[[Any], Any] = copy.deepcopy
    if config.workers != 0:
        from ray.cloudpickle import dumps as make_copy

        for key in ("model_kwargs", "eval_env_kwargs"):
            parts |= {f"{key}[{name!r}]": value for name, value in getattr(config, key).items()}
        parts |= {"env": source.maker, "model": resolve_model(config)}
        parts |= {key: getattr(config, key) for key in OPPONENTS}
        parts |= {f"wrappers[{index}]": wrapper for index, wrapper in enumerate(source.wrappers)}
    for name, part in parts.items():
        try:
            make_copy(part)
        except Exception as error:
            raise ConfigError(
                f"{name} cannot be copied to the workers: {error}. Make such a thing, as a lock or an open file, "
                "inside the constructor that uses it, and pass only its name or path."
            ) from None


def check_evaluation(config: Config) -> None:
    for key in ("stop_eval", "eval_patience", "eval_opponent"):
        if getattr(config, key) is not None and not config.eval_steps:
            raise ConfigError(f"{key} needs eval_steps, which says how often to evaluate.")
    column = config.eval_metric.removeprefix("-")
    if column not in _METRICS and not column.startswith(_METRIC_FAMILIES):
        raise ConfigError(
            f"eval_metric should be a column such as eval/return_mean or eval/info/NAME, not '{column}'."
            + did_you_mean(column, _METRICS)
        )


def this_machine(config: Config) -> Capacity:
    gpus = 0
    if config.device == "cuda" or config.gpus_per_worker:
        import torch

        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Capacity([{"CPU": usable_cpus(), "GPU": gpus}])


def check_mode(config: Config) -> None:
    if config.mode in ("hogwild", "allreduce") and config.device == "cuda":
        raise ConfigError(
            f"device is the learner's, and in {config.mode} workers make the updates. Use --gpus-per-worker."
        )
    if config.mode == "hogwild" and config.workers != 0 and sys.platform != "linux":
        raise ConfigError("hogwild shares memory in a way that only Linux offers. Use --mode a3c.")
    if config.mode != "a3c" and config.gradients_per_update not in (None, 1, config.workers):
        raise ConfigError(
            f"gradients_per_update is a setting of a3c. In {config.mode}, the mode itself says which gradients "
            "make an update. Leave it out."
        )


def resolved(config: Config, probe: Probe, run_dir: Path) -> Config:
    """Fill in every setting, now that the env has been built."""
    check_agents(config, probe.spaces)
    named = given(config).keys()
    config = with_preset(config, config.preset or preset_for(config, probe.spaces), box_actions(probe.spaces))
    if (agents := probe.spaces.agents) is not None:
        sizes = {key: getattr(config, key) for key in ("total_envs", "batch_size") if key not in named}
        config = config.replace(**{key: math.ceil(size / agents.per_step) for key, size in sizes.items() if size})
        if config.past_opponents is None:
            config = config.replace(past_opponents=PAST_OPPONENTS * (agents.is_duel and config.opponent is None))
    if probe.envs > 1:
        config = config.replace(envs_per_worker=probe.envs)
    names = [name for name in settings_with(DERIVED) if given(config).get(name) is None]
    if config.mode != "a3c":
        config = config.replace(gradients_per_update=None)
        names = [name for name in names if name != "gradients_per_update"]
    derived = derive(config, names, config.workers or 0)
    check_batch(config.model_copy(update=derived), probe)  # first, or a derived value's own limit would be blamed
    return Config(**{**dict(config), **derived, "derived": derived, "run_dir": run_dir})


def box_actions(spaces: Spaces) -> int:
    return sum(leaf.space.low.size for leaf in leaves(spaces.action, "action") if isinstance(leaf.space, Box))


def preset_for(config: Config, spaces: Spaces) -> str:
    continuous = box_actions(spaces) > 0
    agents = spaces.agents
    if agents is None or len(agents.names) == 1:
        return "continuous" if continuous else "classic"
    is_game = agents.turn_based or config.past_opponents or config.opponent
    return "games" if is_game and not continuous else "teams"


def check_agents(config: Config, spaces: Spaces) -> None:
    if spaces.agents is None:
        for key in ("policies", "central_critic"):
            if getattr(config, key):
                raise ConfigError(f"{key} needs a PettingZoo env, and this one is for a single agent.")
    elif config.demonstrations is not None:
        raise ConfigError("demonstrations are for a single agent, and this is a PettingZoo env.")
    if config.past_opponents and (spaces.agents is None or len(spaces.agents.names) < 2):
        raise ConfigError("past_opponents needs a PettingZoo env of two agents or more.")


def check_batch(config: Config, probe: Probe) -> None:
    """Refuse a batch whose gradient would need over half the memory of a worker's machine."""
    agents = probe.spaces.agents
    samples = config.envs_per_worker * config.rollout_length * (agents.per_step if agents else 1)
    for spaces in [probe.spaces.of(group[0]) for group in agents.groups] if agents else [probe.spaces]:
        inputs, outputs = (sum(map(_numbers, leaves(space, ""))) for space in (spaces.observation, spaces.action))
        if (needed := samples * (BYTES_PER_INPUT * inputs + BYTES_PER_OUTPUT * outputs)) > probe.memory / 2:
            raise ConfigError(
                f"the batch is too large for memory: {samples:,} samples, of {inputs:,} inputs and {outputs:,} outputs "
                f"each, need about {needed / 1e9:,.0f} GB, and the limit is half of a worker's machine, "
                f"{probe.memory / 2e9:,.0f} GB. Lower batch_size or rollout_length, or make the spaces smaller: a "
                "Discrete has a number for each value, so a MultiDiscrete of its factors has far fewer."
            )


def _numbers(leaf: Leaf) -> int:
    return sum(size for _, size in categories(leaf.space)) or math.prod(leaf.shape)


def run_spec(config: Config, source: EnvSource, probe: Probe, run_dir: Path, stored: Architecture | None) -> RunSpec:
    config = resolved(config, probe, run_dir)
    return RunSpec(config, source, NetworkSpec.of(config, probe.spaces, stored), run_dir)
