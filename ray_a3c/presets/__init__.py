"""Presets: the values that a family of envs trains well with."""

from importlib.resources import files

import yaml

from ray_a3c.config import Config, given


def with_preset(config: Config, preset: str) -> Config:
    """`config` with the preset's values for every setting that was not given."""
    values = yaml.safe_load(files(__package__).joinpath(f"{preset}.yaml").read_text(encoding="utf-8"))
    return Config(**{**values, **given(config), "preset": preset})
