"""Comparing groups of runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ray_a3c import Config, ConfigError, compare
from ray_a3c.analysis.intervals import interquartile_mean, margin
from ray_a3c.analysis.plots import aligned, bootstrap_band, curves
from ray_a3c.cli import main
from ray_a3c.config.files import config_text

pytestmark = pytest.mark.quick


def write_runs(folder, scores, steps=200, **settings):
    """Folders of runs that end on these returns. Their cost is 100 minus that, and blank in the last report."""
    for seed, score in enumerate(scores):
        run_dir = Path(folder, f"seed-{seed}")
        (run_dir / "checkpoints").mkdir(parents=True)
        (run_dir / "config.yaml").write_text(config_text(Config(env="CartPole-v1", seed=seed, **settings)))
        table = f"env_steps,seconds,return_mean,info/cost\n100,1,0,{100 - score}\n{steps},2,{score},\n"
        (run_dir / "progress.csv").write_text(table)


def test_groups_get_their_interquartile_mean_and_are_compared_with_the_first():
    write_runs("slow", [1, 2, 4, 1000], lr=0.1)
    write_runs("fast", [4, 5, 6], lr=0.2)
    slow, fast = compare(["slow", "fast", "fast/seed-0"]).groups
    assert (slow.label, slow.iqm, slow.difference, slow.chance_of_improvement) == ("CartPole-v1, lr=0.1", 3, None, None)
    assert (fast.settings, fast.scores, fast.difference) == ({"env": "CartPole-v1", "lr": 0.2}, [4, 5, 6], 2)
    assert fast.chance_of_improvement == pytest.approx((2.5 + 3 + 3) / 12)
    # With three runs nothing is trimmed, so this is Student's interval of a mean: 4.303 * 1 / sqrt(3).
    assert fast.interval == pytest.approx((5 - 2.484, 5 + 2.484), abs=0.1)


def test_any_column_can_be_the_metric_and_lower_can_be_better():
    write_runs("a", [1, 2], lr=0.1)
    write_runs("b", [3, 4], lr=0.2)
    other = compare(["a", "b"], metric="-info/cost").groups[1]
    assert (other.scores, other.env_steps, other.difference, other.chance_of_improvement) == (
        [97, 96],
        [100] * 2,
        -2,
        1,
    )
    with pytest.raises(ConfigError, match="Did you mean 'info/cost'"):
        compare("a", metric="info/costs")


DISTRIBUTIONS = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed": lambda random, size: random.lognormal(size=size),
    "some seeds fail": lambda random, size: random.normal(size=size) + 10 * (random.random(size) < 0.7),
}


@pytest.mark.parametrize(("kind", "seeds"), [*((kind, 10) for kind in DISTRIBUTIONS), ("normal", 3)])
def test_the_interval_of_equal_settings_misses_0_in_under_a_tenth_of_1000_pairs(kind, seeds):
    pairs = DISTRIBUTIONS[kind](np.random.default_rng(0), (1000, 2, seeds))
    misses = sum(abs(interquartile_mean(a) - interquartile_mean(b)) > margin(a, b) for a, b in pairs)
    print(f"{kind}, {seeds} seeds: {misses}")
    assert 0 < misses < 100


def test_the_interval_finds_a_gain_of_two_standard_deviations():
    pairs = np.random.default_rng(0).normal(size=(100, 2, 10))
    assert sum(interquartile_mean(a + 2) - interquartile_mean(b) > margin(a + 2, b) for a, b in pairs) >= 90


def test_the_band_is_the_interval_at_each_step():
    write_runs("runs", [4, 5, 6])
    (runs,) = curves("runs", "steps").values()
    middle, low, high = bootstrap_band(aligned(runs)[1])
    assert (low[0], middle[0], high[0]) == (0, 0, 0)
    assert (low[-1], high[-1]) == pytest.approx(compare("runs").groups[0].interval)


def test_the_command_prints_a_table_or_json_and_draws():
    write_runs("a", [7, 7], env_kwargs={"name": "[b]$x$"})
    write_runs("b", [9])
    lines = CliRunner().invoke(main, ["compare", "a", "b", "--output", "both.svg"]).stdout.splitlines()
    assert lines[2].split()[:9] == ["2", "200", "7.00", "7.00", "to", "7.00", "-", "-", "-"]
    assert lines[2].endswith('env_kwargs={"name": "[b]$x$"}')
    assert lines[3].split()[:7] == ["1", "200", "9.00", "-", "2.00", "-", "100%"]
    assert "(2 seeds)" in Path("both.svg").read_text()
    record = json.loads(CliRunner().invoke(main, ["compare", "a", "b", "--json"]).stdout)
    assert [(group["iqm"], group["interval"]) for group in record["groups"]] == [(7, [7, 7]), (9, None)]


def test_runs_of_unequal_length_get_a_warning():
    write_runs("long", [1], steps=1000)
    write_runs("short", [1])
    assert "different steps, from 200 to 1000" in CliRunner().invoke(main, ["compare", "long", "short"]).stderr


def test_values_that_follow_from_workers_do_not_set_groups_apart():
    write_runs("two", [1], workers=2, envs_per_worker=8, derived={"envs_per_worker": 8})
    write_runs("four", [1], workers=4, envs_per_worker=4, derived={"envs_per_worker": 4})
    write_runs("named", [1], workers=2, envs_per_worker=8)
    assert list(curves(["two", "four"], "steps")) == ["CartPole-v1, workers=2", "CartPole-v1, workers=4"]
    assert [group.label for group in compare(["two", "named"]).groups] == ["CartPole-v1"]
