"""A flag for every setting, made from `Config`."""

import os
import re
from collections.abc import Callable
from typing import Any, get_args, get_origin

import click

from ray_a3c.config.arguments import decode_arguments
from ray_a3c.config.settings import TEXT, Config, settings_with
from ray_a3c.config.yaml_io import parse
from ray_a3c.errors import ConfigError


class WithSeeds(click.Command):
    """Lets `--seeds` take all the numbers that follow it, which click's own options cannot."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta["arguments"] = list(args)
        joined: list[str] = []
        for argument in args:
            if joined[-2:-1] == ["--seeds"] and re.fullmatch(r"[0-9,]+", argument):
                joined[-1] += f",{argument}"
            else:
                joined += argument.split("=", 1) if argument.startswith("--seeds=") else [argument]
        return super().parse_args(context, joined)


def seed_list(text: str) -> list[int]:
    if not re.fullmatch(r"([0-9]{1,19}(?![0-9])[, ]*)+", text.strip()):
        raise ConfigError(f"--seeds should be whole numbers, as in --seeds 0 1 2, not {text!r}.")
    seeds = list(map(int, re.findall("[0-9]+", text)))
    if len(set(seeds)) < len(seeds):
        raise ConfigError(f"--seeds names a seed twice: {' '.join(map(str, seeds))}.")
    return seeds


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    for key, field in reversed(Config.model_fields.items()):
        extra: dict[str, Any] = {"metavar": "JSON" if _is_collection(key) else "VALUE"}
        if field.annotation is bool:
            extra = {"metavar": "[true|false]", "is_flag": False, "flag_value": "true"}
        command = click.option(flag(key), key, default=None, help=field.description, **extra)(command)
    return command


def flag_settings(flags: dict[str, str | None]) -> dict[str, Any]:
    return {key: _value(key, text) for key, text in flags.items() if text is not None}


def _is_collection(key: str) -> bool:
    return get_origin(Config.model_fields[key].annotation) in (dict, list)


def _value(key: str, text: str) -> Any:
    if _is_collection(key):
        value = decode_arguments(parse(os.fsencode(text), flag(key)), flag(key))
        if not isinstance(value, dict | list):
            is_list = get_origin(Config.model_fields[key].annotation) is list
            example = '["module:Name"]' if is_list else '{"size": 5}'
            raise ConfigError(f"{flag(key)} should be JSON, as in '{example}', not {text!r}.")
        return value
    may_be_none = type(None) in get_args(Config.model_fields[key].annotation)
    words_for_none = ("null",) if key in settings_with(TEXT) else ("null", "none")
    return None if may_be_none and key != "run_dir" and text.lower() in words_for_none else text
