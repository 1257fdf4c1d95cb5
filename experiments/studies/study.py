"""Trains on tasks over seeds and numbers of simulated workers, one process a core, and prints a table.

Each result is appended to a file under a key made of its settings and the code, so an interrupted study goes on
where it stopped, and nothing runs twice. Other work on the machine does not change the results, except
with --clock, which orders the workers' turns by their real costs.
"""

import argparse
import hashlib
import itertools
import json
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from tasks import SUITES, TASKS

import ray_a3c
from ray_a3c.runtime.cluster.machine import usable_cpus

PACKAGE = Path(ray_a3c.__file__).parent
LEARNING_CODE = (
    *("config/presets", "config/settings.py", "config/batch.py", "training/resolve.py", "runtime/serial.py"),
    *("envs", "models", "algorithm", "worker", "learner", "modes"),
)


@dataclass(frozen=True)
class Run:
    task: str
    workers: int
    seed: int
    changes: dict[str, Any]
    """Settings, and under names with dots, constants of the package."""
    code: str
    clocked: bool

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.arguments, self.code], sort_keys=True).encode()).hexdigest()[:16]

    @property
    def arguments(self) -> tuple[dict[str, Any], dict[str, Any], bool]:
        task = TASKS[self.task]
        settings = {"env": task.env, "total_steps": task.steps, "workers": self.workers, "seed": self.seed}
        settings |= task.settings | ({"stop_return": task.good} if task.stops else {})
        constants = {name: value for name, value in self.changes.items() if "." in name}
        settings |= {key: value for key, value in self.changes.items() if key not in constants}
        return settings, constants, self.clocked


def code_digest(package: Path) -> str:
    paths = [path for name in LEARNING_CODE for path in (package / name, *sorted((package / name).rglob("*")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths if path.suffix in (".py", ".yaml"))).hexdigest()[
        :10
    ]


def read_results(path: Path) -> dict[str, dict[str, Any]]:
    """A line that an interruption cut short is left out."""
    lines = path.read_text().splitlines() if path.exists() else []
    return {row["key"]: row for row in (json.loads(line) for line in lines if line.endswith("]}"))}


def simulate(package: str, *arguments: Any) -> dict[str, Any]:
    """In a new process, with the study's own copy of the package."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "ray_a3c"]:
        del sys.modules[name]
    sys.path.insert(0, package)
    import simulation

    return simulation.simulate(*arguments)


def run_missing(runs: list[Run], package: Path, path: Path, processes: int) -> None:
    done = read_results(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with ProcessPoolExecutor(processes, context, max_tasks_per_child=1) as pool:
        futures = {
            pool.submit(simulate, str(package.parent), *run.arguments): run for run in runs if run.key not in done
        }
        for future in as_completed(futures):
            row = {"key": futures[future].key, **vars(futures[future]), **future.result()}
            with path.open("a") as file:
                file.write(f"\n{json.dumps(row)}")


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    quarter = values.shape[-1] // 4
    return np.sort(values)[..., quarter : values.shape[-1] - quarter].mean(axis=-1)


def resampled(values: Sequence[float], random: np.random.Generator) -> np.ndarray:
    return random.choice(values, (2000, len(values)))


def interval(estimates: np.ndarray) -> str:
    low, high = np.quantile(estimates, [0.025, 0.975], method="nearest")
    return f"{low:,.4g} to {high:,.4g}"


def print_table(rows: list[dict[str, Any]]) -> None:
    """A task that stops at a score shows its steps or seconds, which are infinite if it never got there."""
    random = np.random.default_rng(0)
    normalised = []
    print("| Task | Workers | Measure | Median | Worst | 95% interval | By seed |\n" + "|---" * 7 + "|")
    for (name, workers), group in itertools.groupby(rows, lambda row: (row["task"], row["workers"])):
        task = TASKS[name]
        if task.stops:
            values = [row.get("seconds", row["steps"] / 1000) if row["solved"] else np.inf for row in group]
        else:
            values = [task.random if row["return"] is None else row["return"] for row in group]
            normalised.append([(value - task.random) / (task.good - task.random) for value in values])
        measure, worst = (
            ("seconds" if rows[0]["clocked"] else "k steps", max(values)) if task.stops else ("return", min(values))
        )
        cells = [f"{np.median(values):,.4g}", f"{worst:,.4g}", interval(np.median(resampled(values, random), axis=1))]
        print("", name, workers, measure, *cells, "; ".join(f"{value:,.4g}" for value in values), "", sep=" | ")
    if len(normalised) > 1:
        scores = np.concatenate(normalised)
        estimates = interquartile_mean(np.concatenate([resampled(each, random) for each in normalised], axis=1))
        print(f"\nNormalised: interquartile mean {interquartile_mean(scores):.2f} ({interval(estimates.round(2))}),")
        print(f"and mean of the worst quarter {np.sort(scores)[: max(1, len(scores) // 4)].mean():.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=[*TASKS, *SUITES])
    parser.add_argument("--workers", nargs="+", type=int, default=[2])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102], help="These three are for tuning.")
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    parser.add_argument("--clock", action="store_true", help="Count the seconds, with a core for every worker.")
    parser.add_argument("--processes", type=int, default=usable_cpus())
    parser.add_argument("--results", type=Path, default=Path("runs/studies.jsonl"))
    arguments = parser.parse_args()
    changes = {name: yaml.safe_load(value) for name, value in arguments.set}
    tasks = [task for name in arguments.tasks for task in SUITES.get(name, [name])]
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(PACKAGE, Path(folder, "ray_a3c"))  # so that the checkout may change meanwhile
        code = code_digest(package)
        combinations = itertools.product(tasks, arguments.workers, arguments.seeds)
        runs = [Run(*each, changes, code, arguments.clock) for each in combinations]
        run_missing(runs, package, arguments.results, arguments.processes)
    results = read_results(arguments.results)
    print(f"Code {code}, with {changes or 'default settings'}, on seeds {arguments.seeds}:\n")
    print_table([results[run.key] for run in runs])


if __name__ == "__main__":
    main()
