"""Draws the seconds to a score against the number of workers, from the results of a study with --clock."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from study import read_results

NAMES = {
    "cheetah-5000": "HalfCheetah to 5,000",
    "hopper-2500": "Hopper to 2,500",
    "pong-18": "Pong to +18",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("results", type=Path)
parser.add_argument(
    "--real",
    nargs=2,
    type=float,
    action="append",
    metavar=("WORKERS", "SECONDS"),
    help="From scaling.py time_to_score.",
)
parser.add_argument("--output", type=Path, default=Path("speed-up.png"))
arguments = parser.parse_args()

rows = [row for row in read_results(arguments.results).values() if row.get("clocked") and not row["changes"]]
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
counts = sorted({row["workers"] for row in rows})
for task, name in NAMES.items():
    seconds: dict[int, list[float]] = {}
    for row in rows:
        if row["task"] == task:
            seconds.setdefault(row["workers"], []).append(row["seconds"] if row["solved"] else np.inf)
    medians = {workers: np.median(values) for workers, values in sorted(seconds.items()) if np.median(values) < np.inf}
    if medians:
        axes.plot(list(medians), list(medians.values()), "o--", label=f"{name}, simulated")
if arguments.real:
    axes.plot(*zip(*arguments.real, strict=True), "k*-", markersize=11, label="CartPole of 5 ms a step, real actors")
axes.set(xscale="log", yscale="log", xlabel="workers", ylabel="seconds to the score")
axes.set_xticks(counts, map(str, counts))
axes.yaxis.set_major_formatter("{x:g}")
axes.minorticks_off()
axes.grid(alpha=0.3)
axes.legend(frameon=False, fontsize=8)
figure.savefig(arguments.output, dpi=110)
