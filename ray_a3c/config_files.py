"""Settings to and from files."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ray_a3c.config import THOUSANDS, Config, SettingError, require_setting
from ray_a3c.documents import Document, read_document, to_yaml
from ray_a3c.errors import ConfigError
from ray_a3c.import_paths import NO_PATH, import_path

TEXT_SETTINGS = ("env", "model", "warm_start", "address", "run_dir")
"""Their values are never read as numbers, dates or truth values."""


def setting_name(key: Any) -> str:
    """`Total-Steps` and `total steps` both mean `total_steps`."""
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


def named(document: Document) -> Document:
    """The same mapping with its keys spelt as settings are."""
    result = Document()
    for key, value in document.items():
        name = setting_name(key)
        if name in result:
            raise ConfigError(f"{document.places[key]}: '{name}' is set twice.")
        if name in TEXT_SETTINGS or THOUSANDS.fullmatch(document.spellings.get(key, "")):
            value = document.spellings.get(key, value)
        result[name], result.places[name] = value, document.places[key]
    return result


def checked_settings(document: Document) -> Document:
    """The settings of a mapping, each checked by itself so that an error can name its line."""
    settings = named(document)
    for key, value in settings.items():
        try:
            require_setting(key)
            Config(**{"env": "-", key: value})
        except SettingError as error:
            raise ConfigError(f"{settings.places[key]}: {error}") from None
    return settings


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    return checked_settings(read_document(path))


def plain(value: Any) -> Any:
    """A setting's value as a file can hold it. What a file cannot hold becomes a marker."""
    if hasattr(value, "tolist") and not callable(value):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or type(value) in (str, int, float, bool) else f"{NO_PATH} {type(value).__name__}"


def plain_settings(config: Config) -> dict[str, Any]:
    code = {
        "env": import_path(config.env),
        "model": import_path(config.model),
        "wrappers": [import_path(wrapper) for wrapper in config.wrappers],
    }
    return plain({**dict(config), **code})


def is_placeholder(value: Any) -> bool:
    """Whether a saved value stands for a Python object that was not saved."""
    if isinstance(value, dict | list):
        return any(map(is_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value.startswith(NO_PATH)


def require_saved_kwargs(config: Config, *keys: str) -> None:
    for key in keys:
        if is_placeholder(getattr(config, key)):
            raise ConfigError(f"the run's {key} held objects that were not saved. Pass {key}=... again from Python.")


def config_text(config: Config) -> str:
    """Every setting but the folder, so that the file can start another run, and its folder can move."""
    return to_yaml(plain_settings(config) | {"run_dir": None})
