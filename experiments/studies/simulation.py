"""One run of a study: the product's own mode, in the serial runner, with any number of simulated workers."""

import contextlib
import pkgutil
import time
from pathlib import Path
from typing import Any

from ray_a3c import Config
from ray_a3c.runtime.serial import SerialRunner
from ray_a3c.training import resolve

CURVE_POINTS = 20


def simulate(settings: dict[str, Any], constants: dict[str, Any]) -> dict[str, Any]:
    """`constants` replaces values inside the package, by names such as `algorithm.exploration.FADE_STEPS`."""
    for name, value in constants.items():
        module, _, constant = f"ray_a3c.{name}".rpartition(".")
        getattr(pkgutil.resolve_name(module), constant)  # a misspelt name must not pass for an ablation
        setattr(pkgutil.resolve_name(module), constant, value)
    started = time.process_time()
    config, source = resolve.check_code(Config(**{"report_steps": settings["total_steps"] // CURVE_POINTS, **settings}))
    with contextlib.closing(SerialRunner(config)) as runner:
        runner.start(resolve.run_spec(config, source, runner.probe(config, source, Path()), Path(), None), None)
        reports = []
        while not (status := runner.poll(1, wait=True)).stop_reason:
            reports += status.reports
        state = runner.learner.state
    return {
        "solved": status.stop_reason == "stop_return",
        "steps": state.env_steps,
        "return": state.return_mean,
        "updates": state.version,
        "cpu_seconds": round(time.process_time() - started, 1),
        "curve": [None if row["return_mean"] is None else float(f"{row['return_mean']:.4g}") for row in reports],
    }
