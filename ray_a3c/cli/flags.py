"""A flag for every setting, made from `Config`."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

import click

from ray_a3c.config import Config
from ray_a3c.config_files import TEXT_SETTINGS, plain
from ray_a3c.documents import parse
from ray_a3c.errors import ConfigError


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
        value = plain(parse(text, flag(key)))
        if not isinstance(value, dict | list):
            example = '["module:Wrapper"]' if key == "wrappers" else '{"size": 5}'
            raise ConfigError(f"{flag(key)} should be JSON, as in '{example}', not {text!r}.")
        return value
    may_be_none = type(None) in get_args(Config.model_fields[key].annotation)
    words_for_none = ("null",) if key in TEXT_SETTINGS else ("null", "none")
    return None if may_be_none and key != "run_dir" and text.lower() in words_for_none else text
