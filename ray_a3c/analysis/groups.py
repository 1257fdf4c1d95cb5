"""Runs, grouped by the settings that set them apart."""

import copy
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_a3c.config.files import is_placeholder, plain
from ray_a3c.config.secrets import without_secrets
from ray_a3c.config.settings import ARGUMENTS, UNCOMPARED, settings_with
from ray_a3c.errors import ConfigError
from ray_a3c.runs.folder import RunDir, holds_run, run_path
from ray_a3c.runs.settings import read_summary, saved_settings

RunDirs = RunDir | Iterable[RunDir]


@dataclass(frozen=True)
class RunGroup:
    settings: dict[str, Any]
    """The env, and the settings in which the groups differ."""
    run_dirs: list[Path]

    @property
    def label(self) -> str:
        others = [f"{key}={_text(value)}" for key, value in self.settings.items() if key != "env"]
        return ", ".join([self.settings["env"], *others])


def seed_folder(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}"


def seed_runs(folder: Path) -> list[Path]:
    """The runs that `train --seeds` has begun in a folder, by seed."""
    found = [path for path in folder.glob("seed-*") if re.fullmatch("seed-[0-9]+", path.name) and holds_run(path)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("seed-")))


def group_runs(run_dirs: RunDirs) -> list[RunGroup]:
    """Group runs by their settings, in the order in which they are named. A run that is named twice counts once."""
    runs: dict[Path, tuple[Path, dict[str, Any]]] = {}
    for named in [run_dirs] if isinstance(run_dirs, str | os.PathLike) else run_dirs:
        seeds: list[Any] = [] if holds_run(run_path(named)) else seed_runs(run_path(named))
        for run_dir in seeds or [named]:
            settings = without_secrets(_with_digests(plain(saved_settings(run_dir)), run_path(run_dir)))
            runs[run_path(run_dir).resolve()] = run_path(run_dir), settings
    if not runs:
        raise ConfigError("no run folder is named.")
    keys = ["env", *_differing([settings for _, settings in runs.values()])]
    groups: list[RunGroup] = []
    for path, settings in runs.values():
        own = {key: settings[key] for key in keys}
        if not any(group.settings == own for group in groups):
            groups.append(RunGroup(own, []))
        next(group for group in groups if group.settings == own).run_dirs.append(path)
    return groups


def require_seeds(group: RunGroup) -> None:
    """Refuse runs that cannot count as so many seeds of one setting."""
    seeds: dict[int, Path] = {}
    for path in group.run_dirs:
        settings = plain(saved_settings(path))
        if (other := seeds.setdefault(settings["seed"], path)) != path:
            raise ConfigError(
                f"{other} and {path} have the same settings and the same seed, {settings['seed']}, so they are no "
                "independent samples. Leave one out."
            )
        known = _with_digests(settings, path)
        for key in settings_with(ARGUMENTS) if len(group.run_dirs) > 1 else ():
            for name, value in settings[key].items():
                if is_placeholder(value) and known[key][name] == value:
                    raise ConfigError(
                        f"{path} has no record of its {key}[{name!r}], so the runs may have had other data."
                    )


def _with_digests(settings: dict[str, Any], run_dir: Path) -> dict[str, Any]:
    """The settings, with its digest after each object that config.yaml only names."""
    result = copy.deepcopy(settings)
    for label, digest in read_summary(run_dir).get("digests", {}).items():
        key, dot, name = label.partition(".")
        owner, entry = (result[key], name) if dot else (result, key)
        if is_placeholder(owner.get(entry)):
            owner[entry] = f"{_text(owner[entry])} #{digest}"
    return result


def _differing(runs: list[dict[str, Any]]) -> list[str]:
    """The settings in which the runs differ, other than those that every run derived from `workers`."""
    return [
        key
        for key in runs[0]
        if key not in ("env", *settings_with(UNCOMPARED))
        and any(run[key] != runs[0][key] for run in runs)
        and not all(key in (run["derived"] or ()) for run in runs)
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
