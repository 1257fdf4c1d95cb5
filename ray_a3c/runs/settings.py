"""Reading config files, and reading and writing a run's own config.yaml."""

import json
import os
from pathlib import Path
from typing import Any

from ray_a3c.config import Config
from ray_a3c.config.files import config_text
from ray_a3c.config.yaml_io import read_yaml
from ray_a3c.errors import ConfigError
from ray_a3c.runs import migrate
from ray_a3c.runs.files import write_atomically
from ray_a3c.runs.folder import CONFIG, SUMMARY, RunDir, holds_run, run_path


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings that a config file names, to start a run with."""
    is_runs_own = Path(path).name == CONFIG and holds_run(Path(path).parent)
    return migrate.settings(read_yaml(path, limited=not is_runs_own))


def saved_settings(run_dir: RunDir) -> dict[str, Any]:
    """Every setting of a run."""
    folder = run_path(run_dir)
    if not holds_run(folder):
        raise ConfigError(f"{run_dir} is not a run folder, which holds {CONFIG} and checkpoints/.")
    mapping = read_yaml(folder / CONFIG, limited=False)
    return dict(Config(**migrate.settings(mapping, lambda: migrate.stored_frames_per_step(folder))))


def settings_text(run_dir: Path, config: Config) -> str:
    """The text for config.yaml. An argument that the file holds already stays, however large it is."""
    return config_text(config, lambda: saved_settings(run_dir) if holds_run(run_dir) else {})


def write_settings(run_dir: Path, config: Config) -> None:
    write_atomically(run_dir / CONFIG, settings_text(run_dir, config).encode())


def read_summary(run_dir: Path) -> dict[str, Any]:
    """A run's summary.json, or nothing if that is missing or damaged: it is written anew with each checkpoint."""
    try:
        return dict(json.loads((run_dir / SUMMARY).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
