"""Writing files, so that a crash or a full disk leaves either the old one or the new."""

import itertools
import json
import os
from pathlib import Path
from typing import Any

from ray_a3c.errors import ConfigError

PARTIAL = ".partial"


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def strict_json(value: Any, indent: int | None = None) -> str:
    """Write JSON that any reader takes: infinity and NaN become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def unused_path(path: Path) -> Path:
    """`path`, or if that is taken, the same with 2, 3, ... before its ending."""
    numbered = (path.with_suffix(f".{number}{path.suffix}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def write_output(path: str | os.PathLike[str], data: bytes) -> Path:
    """Write a file that the user named."""
    target = Path(os.path.expanduser(path)).absolute()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, data)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot write {path}: {getattr(error, 'strerror', error)}.") from None
    return target
