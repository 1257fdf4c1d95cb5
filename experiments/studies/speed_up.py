"""Draws how much sooner more workers reach a score, from the results of a study."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from study import read_results
from tasks import TASKS

NAMES = {
    "lander-200": "LunarLander to 200",
    "hopper-2000": "Hopper to 2,000",
    "minatar-10": "MinAtar Breakout to 10",
    "pong-18": "Pong to +18",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", type=Path)
parser.add_argument(
    "--real", nargs=2, type=float, metavar=("WORKERS", "SPEED_UP"), help="From scaling.py time_to_score."
)
parser.add_argument("--output", type=Path, default=Path("speed-up.png"))
arguments = parser.parse_args()

rows = [row for row in read_results(arguments.results).values() if TASKS[row["task"]].stops and not row["changes"]]
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
counts = sorted({row["workers"] for row in rows})
axes.plot(counts, np.divide(counts, 2), color="grey", linewidth=0.7, label="linear")
for task, name in NAMES.items():
    steps: dict[int, list[float]] = {}
    for row in rows:
        if row["task"] == task:
            steps.setdefault(row["workers"], []).append(row["steps"] / row["workers"] if row["solved"] else np.inf)
    medians = {workers: np.median(values) for workers, values in sorted(steps.items()) if np.median(values) < np.inf}
    if 2 in medians:
        axes.plot(list(medians), medians[2] / np.array(list(medians.values())), "o--", label=f"{name}, simulated")
if arguments.real:
    axes.plot(*arguments.real, "k*", markersize=11, label="CartPole of 5 ms a step, real actors, by the clock")
axes.set(xscale="log", yscale="log", xlabel="workers", ylabel="times sooner than 2 workers")
axes.set_xticks(counts, map(str, counts))
axes.yaxis.set_major_formatter("{x:g}")
axes.minorticks_off()
axes.grid(alpha=0.3)
axes.legend(frameon=False, fontsize=8)
figure.savefig(arguments.output, dpi=110)
