"""Settings to and from files."""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ray_a3c.config.arguments import decode_arguments, encode_argument, placeholder
from ray_a3c.config.import_paths import NO_PATH, import_path
from ray_a3c.config.secrets import without_secrets
from ray_a3c.config.settings import ARGUMENTS, TEXT, THOUSANDS, Config, settings_with
from ray_a3c.config.yaml_io import MAX_BYTES, YamlMapping, parse, to_yaml
from ray_a3c.errors import ConfigError, logger

_LARGE_ARGUMENT = 1000
"""Characters, as JSON."""


def setting_name(key: Any) -> str:
    """Normalise a key: `Total-Steps` and `total steps` both mean `total_steps`."""
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


def with_setting_names(mapping: YamlMapping, text_keys: Collection[str] = settings_with(TEXT)) -> YamlMapping:
    """Spell the keys as settings are spelt. The values of `text_keys` stay as they were typed."""
    result = YamlMapping()
    for key, value in mapping.items():
        name = setting_name(key)
        spelling = mapping.spellings[key]
        is_text = spelling and (name in text_keys or THOUSANDS.fullmatch(spelling))
        result.add(name, spelling if is_text else value, mapping.locations[key])
    return result


def checked_settings(mapping: YamlMapping) -> YamlMapping:
    """The settings of a mapping, each checked by itself so that an error can name its line."""
    settings = with_setting_names(mapping)
    for key, value in settings.items():
        settings[key] = decode_arguments(value, settings.locations[key])
        checked_value(key, settings[key], settings.locations[key])
    return settings


def checked_value(key: str, value: Any, location: str) -> Any:
    """Validate one setting, and return its value in the setting's own type."""
    try:
        return getattr(Config(**{"env": "-", key: value}), key)
    except ConfigError as error:
        raise ConfigError(f"{location}: {error}") from None


def plain(value: Any) -> Any:
    """A value in JSON's types, to compare or to show. A tuple or an array becomes a list."""
    if hasattr(value, "tolist") and not callable(value):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key) if isinstance(key, tuple) else plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and math.isnan(value):
        return math.nan  # lists and dicts that hold the same NaN object are equal
    return value if value is None or type(value) in (str, int, float, bool) else placeholder(value)


def plain_settings(config: Config) -> dict[str, Any]:
    code = {
        "env": import_path(config.env),
        "model": import_path(config.model),
        "wrappers": [import_path(wrapper) for wrapper in config.wrappers],
        "callbacks": [import_path(callback) for callback in config.callbacks],
        **{key: import_path(value) for key in ("opponent", "eval_opponent") if (value := getattr(config, key))},
    }
    return plain({**dict(config), **code})


def public_settings(config: Config) -> dict[str, Any]:
    """The settings for others to see."""
    return without_secrets(plain_settings(config))


def public_text(text: str) -> str:
    """The text of a config.yaml, for others to see."""
    settings = parse(text.encode(), "the run's config.yaml", limited=False)
    return text if (public := without_secrets(settings)) == settings else to_yaml(public)


def is_placeholder(value: Any) -> bool:
    """Whether a saved value stands for a Python object that was not saved."""
    if isinstance(value, dict | list):
        return any(map(is_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.startswith(NO_PATH)


def require_saved_kwargs(config: Config, *keys: str) -> None:
    for key in keys:
        if lost := [name for name, value in getattr(config, key).items() if is_placeholder(value)]:
            raise ConfigError(
                f"the run's {key} has values that were not saved: {', '.join(map(repr, lost))}. Pass {key}=... again. "
                "config.yaml cannot hold every object, and a checkpoint holds no secret."
            )


def config_text(config: Config, saved: Callable[[], Mapping[str, Any]] = dict) -> str:
    """Write every setting but `run_dir` as YAML, so that the file can start another run and its folder can move.

    If a config file could not be that large, the large arguments are left out, except those that are among the
    run's `saved` settings already.
    """
    keys = settings_with(ARGUMENTS)
    settings = plain_settings(config.replace(**{key: {} for key in keys}, run_dir=None))
    for key in keys:
        settings[key] = {name: encode_argument(value) for name, value in getattr(config, key).items()}
    if len(json.dumps(settings)) <= MAX_BYTES:
        with contextlib.suppress(ConfigError):
            return _readable_yaml(settings, limited=True)
    earlier = saved()
    for key in keys:
        for name, value in getattr(config, key).items():
            if len(json.dumps(settings[key][name])) <= _LARGE_ARGUMENT:
                continue
            if name in earlier.get(key, ()) and plain(earlier[key][name]) == plain(value):
                settings[key][name] = encode_argument(earlier[key][name])
            else:
                settings[key][name] = placeholder(value)
                logger.warning("%s[%r] is too large to save, so pass it again to resume or evaluate", key, name)
    return _readable_yaml(settings, limited=not earlier)


def _readable_yaml(settings: dict[str, Any], limited: bool) -> str:
    text = to_yaml(settings)
    parse(text.encode(), "the run's config.yaml", limited)
    return text
