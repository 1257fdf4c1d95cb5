"""Presets: the values that a family of envs trains well with."""

from pathlib import Path

from ray_a3c.config.settings import Config, given, is_complete
from ray_a3c.config.yaml_io import read_yaml


def with_preset(config: Config, preset: str) -> Config:
    """`config` with the preset's values for every setting that was not given."""
    values = {} if is_complete(given(config)) else read_yaml(Path(__file__).with_name(f"{preset}.yaml"))
    if config.model != "auto":  # the preset's are for the default encoder
        values.pop("model_kwargs", None)
    if "gae_lambda" in config.model_fields_set:
        values.pop("critic_lambda", None)
    if values and config.demonstrations is not None:  # the bonus would wear a clone down
        values["entropy_coef"] = 0.0
    return Config(**{**values, **given(config), "preset": preset})
