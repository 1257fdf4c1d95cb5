"""Training in one call."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ray_a3c.config import Config
from ray_a3c.rl.messages import Report
from ray_a3c.runs.folder import RunDir, saved_settings
from ray_a3c.trainer import Trainer

Callback = Callable[[Report], Any]


@dataclass(frozen=True)
class Result:
    run_dir: Path
    summary: dict[str, Any]


def train(config: Config, callbacks: Iterable[Callback] = (), *, resume: bool = False) -> Result:
    """Train until a stop is reached. Each callback gets every report, and stops the run by returning True.

    With `resume`, a run that `config.run_dir` already holds is continued.
    """
    callbacks = list(callbacks)
    with Trainer(config, resume=resume) as trainer:
        while not trainer.done:
            report = trainer.step()
            answers = [callback(dict(report)) for callback in callbacks]
            if any(answer is True or answer is np.True_ for answer in answers):
                trainer._stop("callback")
    return Result(trainer.run_dir, trainer.summary)


def resume(run_dir: RunDir, callbacks: Iterable[Callback] = (), **changes: Any) -> Result:
    """Continue a run from its last whole checkpoint, with any settings that may change."""
    return train(resume_config(run_dir, changes), callbacks, resume=True)


def resume_config(run_dir: RunDir, changes: dict[str, Any]) -> Config:
    return Config(**{"env": saved_settings(run_dir)["env"], **changes, "run_dir": run_dir})
