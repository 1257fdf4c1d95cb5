"""Copying a run folder."""

import shutil
from pathlib import Path

from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.folder import CONFIG, SUMMARY
from ray_a3c.runs.tables import EPISODES, PROGRESS


def copy_run(source: Path, target: Path) -> None:
    """The least that is still a run folder: its settings and tables, and its last and best checkpoints."""
    checkpoints = Checkpoints(source)
    Checkpoints(target).folder.mkdir(parents=True, exist_ok=True)
    tables = [source / name for name in (CONFIG, PROGRESS, EPISODES, SUMMARY)]
    for path in (*tables, checkpoints.best_path, checkpoints.paths()[-1]):
        if path.exists():
            shutil.copyfile(path, target / path.relative_to(source))
