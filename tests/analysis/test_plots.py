"""Learning curves."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from harness import small

from ray_a3c import plot, train
from ray_a3c.analysis.plots import aligned, curves, range_band
from ray_a3c.cli import main

pytestmark = pytest.mark.quick


def test_plot_groups_the_seeds_of_one_config():
    runs = {"a": (0, 1.0), "b": (1, 1.0), "$c$": (0, 2.0)}
    for run_dir, (seed, reward) in runs.items():
        train(small(env_kwargs={"reward": reward}, seed=seed, run_dir=run_dir))
    groups = curves(list(runs), "frames")
    assert list(groups) == [
        'toy_envs:Fixed, env_kwargs={"reward": 1.0} (2 seeds)',
        'toy_envs:Fixed, env_kwargs={"reward": 2.0}',
    ]
    assert plot("a", x="seconds").read_bytes().startswith(b"\x89PNG")
    assert CliRunner().invoke(main, ["plot", *runs, "--output", "out/curves.svg"]).exit_code == 0
    assert "(2 seeds)" in Path("out/curves.svg").read_text()


def test_the_band_spans_the_seeds_where_all_have_data():
    grid, values = aligned([np.array([[0, 10], [0, 10]]), np.array([[0, 20], [4, 44]])])
    mean, low, high = range_band(values)
    assert (grid[-1], mean[-1], low[-1], high[-1]) == (10, 17, 10, 24)
