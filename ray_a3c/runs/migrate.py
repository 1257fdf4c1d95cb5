"""Reading what version 0.1.0 stored, which is format 1, as format 2. No other module knows of an earlier format.

Files are converted as they are read, and stay as they are until the run is resumed. Format 1 gained keys over time,
so any of those that this module fills in may be missing.
"""

import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ray_a3c.config.batch import default_gradients_per_update
from ray_a3c.config.files import checked_settings, config_text
from ray_a3c.config.settings import Config
from ray_a3c.config.yaml_io import YamlMapping, parse
from ray_a3c.runs.folder import CONFIG, holds_run

DROPPED_SETTINGS = frozenset({"recipe"})
"""A search that was begun with one of these holds it in Tune's own state, so its file and its trials may keep it."""
_ALWAYS_SAVED = {"preset", "hogwild_lock", "sum_on_nodes", "preempt_fraction", "checkpoint_seconds"}
"""A file with all of these was written by a run, and not by hand."""
_VALUES_BEFORE_THEIR_KEYS: dict[str, Any] = {
    "initial_std": 1.0,
    "total_envs": None,
    "batch_size": None,
    "target_kl": None,
    "critic_lambda": None,
    "muon_weight_decay": 0.4,
    "strict_env": False,
}
_STATISTICS = {
    "return": "returns",
    "centred_return": "centred_returns",
    "length": "episode_lengths",
    "advantage": "advantages",
    "rewarded": "nonzero_reward_rate",
    "paid": "informative_reward_rate",
}
_FLAGS = {"terminated": "termination_seen", "signal": "reward_variation_seen"}
_STATISTIC = re.compile(r"((?:pool/\d+/)?statistics/(?:policies\.\d+/)?)([^/]+)/(count|mean|variance)")


def settings(mapping: YamlMapping, frames_per_step: Callable[[], int] | None = None) -> dict[str, Any]:
    """Check the settings of a file, and convert them if a run of format 1 wrote it.

    `frames_per_step` asks the run that goes on with them. A file that starts a new run has none.
    """
    from_a_run = frames_per_step is not None or mapping.keys() >= _ALWAYS_SAVED
    if not from_a_run or ("derived" in mapping and "recipe" not in mapping):
        return checked_settings(mapping)
    mapping.pop("recipe", None)
    values = _VALUES_BEFORE_THEIR_KEYS | checked_settings(mapping)
    config = Config(**values)
    if config.mode != "a3c":
        values["gradients_per_update"] = None
    elif config.derived is None and config.gradients_per_update == default_gradients_per_update(config.workers or 0):
        values["derived"] = {"gradients_per_update": config.gradients_per_update}
    if config.opponent or config.eval_opponent:
        values["trust_code"] = True  # it has run their code already
    if frames_per_step and frames_per_step() > 1 and not _is_plain_atari(values["env"], config.env_kwargs):
        # An id of ALE's got grey frames, 4 to a step, and discrete actions, whatever it was registered with.
        kind = {"obs_type": "grayscale", "sound_obs": False, "continuous": False}
        values["env_kwargs"] = {"frameskip": 4} | config.env_kwargs | kind
    return values


def stored_frames_per_step(run_dir: Path) -> int:
    for path in run_dir.glob("checkpoints/*.safetensors"):
        damage = contextlib.suppress(OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError)
        with damage, safetensors.safe_open(path, "numpy") as file:
            return json.loads(file.metadata()["record"])["frames_per_step"]
    return 1


def dropped_from_search(description: Path) -> set[str]:
    """The dropped settings that a search was begun with. `description` is its search.json, which need not exist."""
    search = json.loads(description.read_bytes()) if description.is_file() else {"config": {}, "space": {}}
    return {*search["config"], *search["space"]} & DROPPED_SETTINGS


def checkpoint(
    path: Path, arrays: dict[str, np.ndarray], record: dict[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Convert the arrays and the record of the file at `path`."""
    text = record["settings"].encode() if "settings" in record else _settings_beside(path)
    mapping = parse(text, str(path), limited=False)
    network = _network(record, list(arrays), recipe=mapping.get("recipe", 1) if mapping else 1)
    values = settings(mapping, lambda: record["frames_per_step"]) if mapping else {}
    converted: dict[str, Any] = {"state_space": None, "agents": None, **record, "network": network}
    converted["settings"] = config_text(Config(**values), lambda: values) if values else ""
    arrays = dict(_renamed(name, array) for name, array in arrays.items())
    if "books" not in record:
        return arrays, converted

    converted = {
        "pool": {"rating": 1000.0, "decided": False, "members": []},
        "steering": {"state": {}, "columns": {}, "calls": {}},
        "held_out": None,
        **converted,
        "books": {"lr_scale": 1.0, "held_since": None, **record["books"]},
        "optimizer_steps": {_parameter(name): steps for name, steps in record["optimizer_steps"].items()},
        "pending_touched": list(map(_parameter, record["pending_touched"])),
    }
    if "settings" not in record:
        _restart_users_matrices(arrays, converted["optimizer_steps"])
    return arrays, converted


def _settings_beside(path: Path) -> bytes:
    """Read the run's config.yaml, for a file that has no settings. Without them it can still be a warm start."""
    folder = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    return (folder / CONFIG).read_bytes() if holds_run(folder) else b""


def _network(record: dict[str, Any], names: list[str], recipe: int) -> dict[str, Any]:
    """Work out the architecture, which format 1 shows only by the names of its weights."""
    return {
        "centres_rewards": "weights/spent_head.bias" in names,
        "convolves_stacks": "agents" in record or not _flattens_stacks(record["observation_space"], names),
        "critic_layer_norm": any("critic_encoder.activations." in name for name in names),
        "clip": 10.0,
        "scales_channels": False,
        "epsilon": 1e-8 if recipe == 1 else 1e-30,
        "relative_epsilon": 0.0 if recipe == 1 else 1e-6,
    }


def _flattens_stacks(space: dict[str, Any], names: list[str]) -> bool:
    """Whether the network has fewer image encoders than the observation has images, stacked ones included."""
    from ray_a3c.envs.spaces import image_layout, leaves, space_from_json

    images = sum(image_layout(leaf, stacks=True) is not None for leaf in leaves(space_from_json(space), "observation"))
    return images > 0 and not any(name.startswith(f"weights/encoder.images.{images - 1}.") for name in names)


def _is_plain_atari(env: str, env_kwargs: dict[str, Any]) -> bool:
    """Whether the id is played today as it was then. This must import none of the user's code."""
    import gymnasium as gym

    from ray_a3c.envs.sources.atari import is_atari

    spec = gym.registry.get(env.rpartition(":")[2])
    if spec is None or not is_atari(spec, env_kwargs):
        return False
    return spec.kwargs.get("frameskip", 1) in (1, 4) and (spec.kwargs | env_kwargs).get("obs_type") != "rgb"


def _renamed(name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
    if not (found := _STATISTIC.fullmatch(name)):
        kind, _, parameter = name.partition("/")
        return f"{kind}/{_parameter(parameter)}", array
    prefix, statistic, part = found.groups()
    if statistic in _FLAGS:
        return prefix + _FLAGS[statistic], np.array(True)
    return f"{prefix}{_STATISTICS.get(statistic, statistic)}/{part}", array


def _parameter(name: str) -> str:
    return re.sub(r"^spent_head\.", "elapsed_head.", name)


def _restart_users_matrices(arrays: dict[str, np.ndarray], steps: dict[str, int]) -> None:
    """Reset the optimiser for the user's matrices. Adam now steps embedding tables, which have no second moments.

    Only the user's code could tell tables from other matrices. Muon regains the others' momentum in a few updates.
    """
    for name in steps:
        if name.startswith("encoder.module.") and not arrays[f"squares/{name}"].any():
            arrays[f"momentum/{name}"] = np.zeros_like(arrays[f"momentum/{name}"])
            steps[name] = 0
