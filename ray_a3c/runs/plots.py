"""Learning curves. Runs that differ only in their seed become a mean and a band."""

import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.errors import ConfigError, import_extra
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunDir, run_path, saved_settings
from ray_a3c.runs.tables import PROGRESS, read_table

AXES = {"steps": "env steps", "frames": "frames", "seconds": "seconds of training"}
_NOT_COMPARED = ("seed", "run_dir", "address", "max_seconds", "stop_return", "report_steps", "checkpoint_seconds")


def plot(run_dirs: RunDir | Iterable[RunDir], *, x: str = "steps", output: RunDir = "returns.png") -> Path:
    """Draw the mean return of runs against `steps`, `frames` or `seconds`. The file's ending sets its format."""
    if x not in AXES:
        raise ConfigError(f"x should be {', '.join(AXES)}, not {x!r}.")
    groups = curves([run_dirs] if isinstance(run_dirs, str | os.PathLike) else list(run_dirs), x)
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(7, 4), layout="constrained")
    kind = Path(output).suffix[1:].lower()
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ConfigError(f"output should end in .png, .svg, .pdf or .jpg, not '{output}'.")
    axes, lines = figure.subplots(), []
    for runs in groups.values():
        grid, mean, low, high = band(runs)
        (line,) = axes.plot(grid, mean, linewidth=2, marker="o" if grid[0] == grid[-1] else None)
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        for run in runs:
            axes.plot(*run, color=line.get_color(), alpha=0.5, linewidth=0.7)
        lines.append(line)
    for text in axes.legend(lines, list(groups), frameon=False).get_texts():
        text.set_parse_math(False)
    axes.set(xlabel=AXES[x], ylabel="mean return of the last 100 episodes")
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return write_output(output, image.getvalue())


def curves(run_dirs: list[RunDir], x: str) -> dict[str, list[np.ndarray]]:
    """Each run's [x, return], under a label that names the env and what sets its group apart."""
    if not run_dirs:
        raise ConfigError("no run folder is named.")
    settings = [saved_settings(run_dir) for run_dir in run_dirs]
    differing = [
        key
        for key in settings[0]
        if key not in ("env", *_NOT_COMPARED) and any(other[key] != settings[0][key] for other in settings)
    ]
    groups: dict[str, list[np.ndarray]] = {}
    for run_dir, own in zip(run_dirs, settings, strict=True):
        label = ", ".join([own["env"], *(f"{key}={_text(own[key])}" for key in differing)])
        groups.setdefault(label, []).append(_curve(run_path(run_dir), x))
    return {label + f" ({len(runs)} seeds)" * (len(runs) > 1): runs for label, runs in groups.items()}


def band(runs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Points, mean, lowest and highest, over the stretch that every run covers."""
    end = min(run[0, -1] for run in runs)
    grid = np.linspace(min(max(run[0, 0] for run in runs), end), end, 300)
    values = np.array([np.interp(grid, *run) for run in runs])
    return grid, values.mean(axis=0), values.min(axis=0), values.max(axis=0)


def _curve(path: Path, x: str) -> np.ndarray:
    rows = [row for row in read_table(path / PROGRESS) if row["return_mean"] is not None]
    if not rows:
        raise ConfigError(f"{path} has no finished episode to plot.")
    scale = Checkpoints(path).load("last").record["frames_per_step"] if x == "frames" else 1
    return np.array([(row["seconds" if x == "seconds" else "env_steps"] * scale, row["return_mean"]) for row in rows]).T


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
