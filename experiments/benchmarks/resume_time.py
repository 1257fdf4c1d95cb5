"""How long a resume takes to roll back the CSV files and TensorBoard of a run with 10,000 reports."""

import tempfile
import time
from pathlib import Path

from ray_a3c import Config, train
from ray_a3c.runs.events import Events
from ray_a3c.runs.tables import PROGRESS, Table, last_row, read_table

ROWS = 10_000

with tempfile.TemporaryDirectory() as folder:
    train(Config(env="CartPole-v1", workers=0, total_steps=3000, run_dir=folder))
    path = Path(folder, PROGRESS)
    report = last_row(path)
    table = Table(path, keep_rows=0)
    for steps in range(ROWS):
        table.append_named({**report, "env_steps": steps})
    table.close()

    start = time.perf_counter()
    Table(path, ROWS).close()
    Events(Path(folder), read_table(path)).close()
    print(f"{ROWS:,} reports: {time.perf_counter() - start:.2f} s")
