"""One run of a study: the product's own mode, in the serial runner, with any number of simulated workers."""

import contextlib
import pkgutil
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from clock import ClockedRunner

from ray_a3c import Config
from ray_a3c.runtime.cluster.machine import load_torch
from ray_a3c.runtime.serial import SerialRunner
from ray_a3c.training import resolve

CURVE_POINTS = 20


def simulate(settings: dict[str, Any], constants: dict[str, Any], clocked: bool = False) -> dict[str, Any]:
    """`constants` replaces values inside the package, by names such as `algorithm.exploration.FADE_STEPS`."""
    for name, value in constants.items():
        module, _, constant = f"ray_a3c.{name}".rpartition(".")
        getattr(pkgutil.resolve_name(module), constant)  # a misspelt name must not pass for an ablation
        setattr(pkgutil.resolve_name(module), constant, value)
    load_torch()
    started = time.process_time()
    config, source = resolve.check_code(Config(**{"report_steps": settings["total_steps"] // CURVE_POINTS, **settings}))
    with contextlib.closing((ClockedRunner if clocked else SerialRunner)(config)) as runner:
        runner.start(resolve.run_spec(config, source, runner.probe(config, source, Path()), Path(), None), None)
        statuses = [runner.poll(1, wait=True)]
        while not statuses[-1].stop_reason:
            statuses.append(runner.poll(1, wait=True))
        state = runner.learner.state
    episodes = [row for status in statuses for row in status.episodes]
    late = [return_ for steps, _, _, return_, _ in episodes if steps > 0.9 * state.env_steps]
    curve = [report["return_mean"] for status in statuses for report in status.reports]
    timing = {}
    if isinstance(runner, ClockedRunner):
        busy = runner.learner_seconds / runner.now, runner.worker_seconds / runner.now / config.workers
        timing = {"seconds": round(runner.now, 2), "learner_busy": round(busy[0], 2), "workers_busy": round(busy[1], 2)}
    return {
        "solved": statuses[-1].stop_reason == "stop_return",
        "steps": state.env_steps,
        "return": fmean(late) if late else state.return_mean,
        "updates": state.version,
        "cpu_seconds": round(time.process_time() - started, 1),
        **timing,
        "curve": [None if mean is None else float(f"{mean:.4g}") for mean in curve],
    }
