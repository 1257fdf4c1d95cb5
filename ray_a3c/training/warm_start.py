"""A new run that starts from another's policy, and so must act as that one does."""

import math
from dataclasses import replace

import numpy as np

from ray_a3c.config.import_paths import import_path
from ray_a3c.config.settings import Config, given
from ray_a3c.envs.spaces import Spaces, require_same_sharing, space_change
from ray_a3c.errors import ConfigError
from ray_a3c.inference.loading import SavedRun
from ray_a3c.runs.checkpoint_format import PolicyFile
from ray_a3c.runs.checkpoints import read_warm_start
from ray_a3c.runs.folder import run_path

INHERITED = (
    *("model", "model_kwargs", "recurrent", "policies", "central_critic"),
    *("normalize_observations", "frame_size", "wrappers"),
)


def warm_start(config: Config) -> tuple[Config, PolicyFile | None]:
    """The settings with the source's for those that decide how a policy acts, and the policy to start from."""
    if config.warm_start is None:
        return config, None
    file = read_warm_start(config.warm_start)
    named = given(config)
    if (is_folder := run_path(config.warm_start).is_dir()) or file.description.settings:
        source = SavedRun(config.warm_start, {}, (), is_file=not is_folder)
        inherited = {key: getattr(source.config, key) for key in INHERITED if key not in named}
        if "model" in named and import_path(config.model) != source.config.model:
            inherited.pop("model_kwargs", None)
        if import_path(config.env) != source.config.env:  # they were made for that env
            inherited.pop("wrappers", None)
        source.require_trust(config.trust_code or not source.is_lone, *inherited.keys() & {"model", "wrappers"})
        if config.derived is not None and config.initial_std == source.config.initial_std:
            named.pop("initial_std", None)  # a run wrote it into the file that this one starts from
        config = config.replace(**inherited)
    if "initial_std" not in named:
        return config, file
    weights = {
        name: np.full_like(array, math.log(config.initial_std)) if _is_log_std(name) else array
        for name, array in file.policy.weights.items()
    }
    return config, PolicyFile(file.description, replace(file.policy, weights=weights))


def require_fitting_spaces(source: Spaces, present: Spaces) -> None:
    if change := space_change(source, present, observation_bounds=False):
        raise ConfigError(
            f"warm_start: {change} in the source's training, so its policy would not act as it did. Wrap the env so "
            "that it has the source's spaces."
        )
    require_same_sharing(source, present)


def _is_log_std(name: str) -> bool:
    return name.endswith(".log_std") and "distribution.parts." in name
