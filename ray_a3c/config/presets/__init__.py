"""Presets: the values that a family of envs trains well with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray_a3c.config.settings import Config, given
from ray_a3c.config.yaml_io import read_yaml

ACTIONS_WITH_FULL_NOISE = 4
MIN_NOISE_SHARE = 0.5
_LAMBDAS = ("gae_lambda", "critic_lambda")


def with_preset(config: Config, preset: str, box_actions: int = 0) -> Config:
    """`config` with the preset's values for every setting that was not given."""
    values = _values(preset)
    if config.model != "auto":  # the preset's are for the default encoder
        values.pop("model_kwargs", None)
    if "gae_lambda" in config.model_fields_set:
        values.pop("critic_lambda", None)
    if preset == "continuous" and box_actions > ACTIONS_WITH_FULL_NOISE:  # the joints' noise adds up
        share = max(ACTIONS_WITH_FULL_NOISE / box_actions, MIN_NOISE_SHARE)
        values["initial_std"] *= share
        values["entropy_coef"] *= share**2  # the variance that a bonus keeps up is proportional to it
    if config.demonstrations is not None:  # the bonus would wear a clone down
        values["entropy_coef"] = 0.0
    return Config(**{**values, **given(config), "preset": preset})


def with_following(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` to `settings`. The preset's `critic_lambda` gives way to a later `gae_lambda`, as to a first."""
    if "gae_lambda" not in changes or not settings.get("preset") or not settings.get("critic_lambda"):
        return dict(changes)
    own, new = (Config(env="-", **{key: each[key] for key in _LAMBDAS if key in each}) for each in (settings, changes))
    preset = _values(Config(env="-", preset=settings["preset"]).preset or "")
    follows = all(getattr(own, key) == preset.get(key) for key in _LAMBDAS) and new.gae_lambda != own.gae_lambda
    return {**({"critic_lambda": None} if follows else {}), **changes}


def _values(preset: str) -> dict[str, Any]:
    return read_yaml(Path(__file__).with_name(f"{preset}.yaml"))
