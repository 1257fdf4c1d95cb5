"""Comparing groups of runs."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from harness import small
from toy_envs import Fixed

from ray_a3c import Config, ConfigError, compare, train
from ray_a3c.analysis.intervals import interquartile_mean, margin
from ray_a3c.analysis.plots import aligned, bootstrap_band, curves
from ray_a3c.cli import main
from ray_a3c.config.files import config_text

pytestmark = pytest.mark.quick


def write_runs(folder, scores, steps=200, first_seed=0, **settings):
    """Folders of runs that end on these returns. Their cost is 100 minus that, and blank in the last report."""
    for seed, score in enumerate(scores, first_seed):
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


def test_runs_are_compared_as_far_as_all_have_come_or_refused():
    write_runs("long", [1], steps=200, lr=0.1)
    write_runs("short", [1], steps=101)
    assert [(group.scores, group.env_steps) for group in compare(["long", "short"]).groups] == [
        ([0], [100]),
        ([1], [101]),
    ]
    write_runs("far", [1], steps=1000, lr=0.2)
    with pytest.raises(ConfigError, match=r"ends at env_steps 200, and \S+far/seed-0 has no report near"):
        compare(["long", "far"])


def test_a_seed_does_not_count_twice():
    write_runs("first", [1, 2])
    write_runs("again", [1])
    with pytest.raises(ConfigError, match="the same seed, 0"):
        compare(["first", "again"])


def test_ratings_against_a_runs_own_past_do_not_compare_runs():
    write_runs("games", [0, 0])
    for table in Path("games").glob("*/progress.csv"):
        table.write_text("env_steps,seconds,return_mean,elo\n100,1,0,1200\n")
    with pytest.raises(ConfigError, match="eval_opponent"):
        compare("games")


@pytest.mark.parametrize("given", ["as an array", "in an object", "in a closure"])
def test_runs_on_other_data_are_not_seeds_of_one_setting(given):
    def shop(prices):
        return Fixed(length=1, reward=float(np.ravel(getattr(prices, "table", prices))[-1]))

    def config(table):
        if given == "in a closure":
            return small(lambda: shop(table))
        return small(shop, env_kwargs={"prices": table if given == "as an array" else SimpleNamespace(table=table)})

    runs = [
        train(config(np.append(np.ones(30_000), price)).replace(seed=seed, run_dir=f"{price}-{seed}")).run_dir
        for price in (1, 100)
        for seed in (0, 1)
    ]
    assert [group.scores for group in compare(runs).groups] == [[1, 1], [100, 100]]


TABLE = "env_steps,seconds,return_mean,info/Cost\r\n100,0.5,1.25,7\r\n200,1.5,2.5,8\r\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ", "),
        TABLE.upper(),
        TABLE.title(),
        "\n" + TABLE.replace("\r\n", "\r\n  \r\n"),
    ],
)
def test_a_table_that_another_program_saved_gives_the_same_scores(text):
    write_runs("runs", [0])
    Path("runs/seed-0/progress.csv").write_text(text, newline="")
    assert [compare("runs", metric=name).groups[0].scores for name in (None, "info/Cost")] == [[2.5], [8]]


def test_values_that_follow_from_workers_do_not_set_groups_apart():
    write_runs("two", [1], workers=2, envs_per_worker=8, derived={"envs_per_worker": 8})
    write_runs("four", [1], workers=4, envs_per_worker=4, derived={"envs_per_worker": 4})
    write_runs("named", [1], first_seed=1, workers=2, envs_per_worker=8)
    assert list(curves(["two", "four"], "steps")) == ["CartPole-v1, workers=2", "CartPole-v1, workers=4"]
    assert [group.label for group in compare(["two", "named"]).groups] == ["CartPole-v1"]
