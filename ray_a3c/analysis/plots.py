"""Learning curves. Runs that differ only in their seed become one line and a band."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ray_a3c.analysis.groups import RunDirs, group_runs
from ray_a3c.analysis.intervals import interquartile_mean, margin
from ray_a3c.errors import ConfigError, import_extra
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunDir
from ray_a3c.runs.scores import RETURN_MEAN, Metric, with_ratings

AXES = {"steps": "env steps", "frames": "frames", "seconds": "seconds of training"}
Band = Callable[[np.ndarray], tuple[np.ndarray, ...]]
"""From values, [points, runs], to a line and the lower and upper edge of its band."""


def plot(run_dirs: RunDirs, *, x: str = "steps", output: RunDir = "returns.png") -> Path:
    """Draw the mean return of runs, or in self-play the rating, against `steps`, `frames` or `seconds`.

    The file's ending sets its format.
    """
    paths = [path for group in group_runs(run_dirs) for path in group.run_dirs]
    column = with_ratings(Metric(), paths).column
    label = "mean return of the last 100 episodes" if column == RETURN_MEAN else "Elo rating against past policies"
    return draw(curves(paths, x, column), range_band, x, label, output)


def draw(groups: dict[str, list[np.ndarray]], band: Band, x: str, y_label: str, output: RunDir) -> Path:
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(7, 4), layout="constrained")
    kind = Path(output).suffix[1:].lower()
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise ConfigError(f"output should end in .png, .svg, .pdf or .jpg, not '{output}'.")
    axes = figure.subplots()
    lines = []
    for runs in groups.values():
        grid, values = aligned(runs)
        middle, low, high = band(values)
        (line,) = axes.plot(grid, middle, linewidth=2, marker="o" if grid[0] == grid[-1] else None)
        axes.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        for run in runs:
            axes.plot(*run, color=line.get_color(), alpha=0.5, linewidth=0.7)
        lines.append(line)
    for text in axes.legend(lines, list(groups), frameon=False).get_texts():
        text.set_parse_math(False)
    axes.set_xlabel(AXES[x])
    axes.set_ylabel(y_label, parse_math=False)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=110)
    return write_output(output, image.getvalue())


def curves(run_dirs: RunDirs, x: str, column: str = RETURN_MEAN) -> dict[str, list[np.ndarray]]:
    """Each run's [x, column], under a label that names the env and what sets its group apart."""
    if x not in AXES:
        raise ConfigError(f"x should be {', '.join(AXES)}, not {x!r}.")
    labelled: dict[str, list[np.ndarray]] = {}
    for group in group_runs(run_dirs):
        count = len(group.run_dirs)
        label = group.label + f" ({count} seeds)" * (count > 1)
        labelled[label] = [_curve(run_dir, x, Metric(column)) for run_dir in group.run_dirs]
    return labelled


def range_band(values: np.ndarray) -> tuple[np.ndarray, ...]:
    return values.mean(axis=1), values.min(axis=1), values.max(axis=1)


def bootstrap_band(values: np.ndarray) -> tuple[np.ndarray, ...]:
    middle = interquartile_mean(values)
    margins = np.array([margin(scores) or 0.0 for scores in values])
    return middle, middle - margins, middle + margins


def aligned(runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Points on the stretch that every run covers, and the values there, [points, runs]."""
    end = min(run[0, -1] for run in runs)
    grid = np.linspace(min(max(run[0, 0] for run in runs), end), end, 300)
    return grid, np.array([np.interp(grid, *run) for run in runs]).T


def _curve(path: Path, x: str, metric: Metric) -> np.ndarray:
    rows = list(metric.rows(path))
    if not rows:
        raise ConfigError(metric.missing(path))
    scale = Checkpoints(path).last_or_best().description.frames_per_step if x == "frames" else 1
    return np.array([(row["seconds" if x == "seconds" else "env_steps"] * scale, row[metric.column]) for row in rows]).T
