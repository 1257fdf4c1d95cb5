"""Presets: the values that a family of envs trains well with."""

from pathlib import Path

from ray_a3c.config.settings import Config, given
from ray_a3c.config.yaml_io import read_yaml

ACTIONS_WITH_FULL_NOISE = 4
MIN_NOISE_SHARE = 0.5


def with_preset(config: Config, preset: str, box_actions: int = 0) -> Config:
    """`config` with the preset's values for every setting that was not given."""
    values = read_yaml(Path(__file__).with_name(f"{preset}.yaml"))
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
