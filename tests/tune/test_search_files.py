import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness import TESTS, Command, column, rows, wait_for

from ray_a3c import ConfigError
from ray_a3c.cli import main
from ray_a3c.runs.scores import Metric
from ray_a3c.tune.ranking import Trial, rank
from ray_a3c.tune.search_file import read_search
from ray_a3c.tune.trials import trial_config

CLEAN = "config: {env: CartPole-v1}\nspace:\n  lr: {log_uniform: [0.0001, 0.01]}\nsamples: 10\nfolder: '007'\n"


def read(text):
    Path("search.yaml").write_text(text)
    return read_search("search.yaml")


def test_a_search_file_as_people_type_it_is_the_clean_files_search():
    typed = "Config: {Env: CartPole-v1}\nspace:\n  LR: {Log-Uniform: [1e-4, 1e-2]}\nsamples: 1e1\nfolder: 007\n"
    assert read(typed + "scheduler: None\nsearch: Random") == read(CLEAN)
    assert read(CLEAN).folder == Path("007").absolute()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("space", "spaces"), "search.yaml, line 2: unknown key 'spaces'. Did you mean 'space'?"),
        (CLEAN + "lr: 1", "search.yaml, line 6: unknown key 'lr'. It belongs under 'config'."),
        (
            CLEAN + "scheduler: hyperband",
            "search.yaml, line 6: scheduler should be none, asha or pbt, not 'hyperband'.",
        ),
        (CLEAN + "seed: yes", "search.yaml, line 6: seed should be a whole number, 0 or more, not True."),
        (CLEAN.replace("env", "lr: -1, env"), "search.yaml, line 1: lr should be greater than or equal to 0, not -1."),
        (CLEAN.replace("env", "recipe: 2, env"), "search.yaml, line 1: unknown setting 'recipe'."),
        (CLEAN.replace("lr", "address"), "search.yaml, line 3: address cannot be searched."),
        ("config: {env: CartPole-v1}\nspace: []", "search.yaml, line 2: 'space' should be a mapping of settings"),
    ],
)
def test_an_error_names_the_line_and_the_cause(text, message):
    with pytest.raises(ConfigError) as error:
        read(text)
    assert str(error.value).startswith(message)


@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="Tune's state holds the bytecode of the Python that wrote it"
)
@pytest.mark.parametrize("name", ["search-format-1", "search-with-recipe-format-1"])
def test_a_search_that_the_release_began_is_finished_from_a_copy(name):
    shutil.copytree(TESTS / "fixtures" / name, ".", dirs_exist_ok=True)
    earlier = {run: rows(run) for run in Path("found/trials").glob("*/run")}
    command = Command("tune", "search.yaml", "--resume").finish()
    assert command.returncode == 0, command.err
    results = rows("found", "results.csv")
    assert len(results) == 4
    assert max(int(row["env_steps"]) for row in results) >= 3000
    for run, before in earlier.items():
        assert [{key: row[key] for key in old} for old, row in zip(before, rows(run), strict=False)] == before
        assert column(run, "env_steps") == sorted(set(column(run, "env_steps")))


def test_pbt_refuses_to_search_over_what_a_trial_reserves():
    Path("search.yaml").write_text(CLEAN.replace("space:", "scheduler: pbt\nspace:\n  workers: {choice: [1, 2]}"))
    result = CliRunner().invoke(main, ["tune", "search.yaml"])
    assert (result.exit_code, Path("007").exists()) == (2, False)
    assert "pbt cannot search over workers" in result.stderr


def test_a_mutated_fraction_is_clamped():
    assert trial_config({"env": "CartPole-v1", "preempt_fraction": 0.9 * 1.2}).preempt_fraction == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_resumed_search_remembers_ashas_rungs():
    """One trial at a time. The first sets the rung, and the search is stopped before the worst one gets there."""
    Path("search.yaml").write_text(
        "config: {env: 'toy_envs:Fixed', workers: 0, total_steps: 12000, report_steps: 1000}\n"
        "space: {env_kwargs: {grid: [{reward: 2}, {reward: 1}]}}\nscheduler: asha\ninterval_steps: 5000\n"
    )
    cpu = {"preexec_fn": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})}
    command = Command("tune", "search.yaml", **cpu)
    next(line for line in command.stdout if line.startswith("Trial"))
    command.send_signal(signal.SIGINT)
    assert command.finish().returncode == 130
    assert "To go on: ray-a3c tune search.yaml --resume" in command.err
    assert Command("tune", "search.yaml", "--resume", **cpu).finish().returncode == 0
    best, worst = rows("searches/search", "results.csv")
    assert int(worst["env_steps"]) < 12000 <= int(best["env_steps"])


def test_a_dotted_key_sets_one_argument_and_keeps_its_spelling():
    config = "config: {env: 'toy_envs:Witness', env_kwargs: {folder: .}}\n"
    search = read(config + "space: {Env-Kwargs.Demand.mu: {uniform: [0, 2.5]}}")
    assert {key: list(map(repr, each.values)) for key, each in search.space.items()} == {
        "env_kwargs.Demand.mu": ["0.0", "2.5"]
    }
    shared = {"Demand": {"mu": 1, "sigma": 2}, "size": 3}
    trial = trial_config({"env": "toy_envs:Fixed", "env_kwargs.Demand.mu": 5, "env_kwargs": shared})
    assert (trial.env_kwargs, shared["Demand"]["mu"]) == ({"Demand": {"mu": 5, "sigma": 2}, "size": 3}, 1)


def test_a_search_that_evaluates_ranks_by_the_evaluation():
    assert read(CLEAN).ranked_by == Metric("return_mean")
    assert read(CLEAN.replace("env:", "eval_steps: 100, env:")).ranked_by == Metric("eval/return_mean")


def test_a_named_metric_ranks_by_its_mean_over_seeds_and_gives_their_spread():
    costs = [(1, 0, 2.0), (1, 1, 8.0), (2, 0, 4.0), (2, 1, 4.0), (3, 0, float("nan"))]
    trials = [Trial({"lr": lr, "seed": seed}, Path(), 9, -lr, lr == 1, cost) for lr, seed, cost in costs]
    ranking = rank(trials, Metric.parse("-info/cost"), solved_first=False)
    assert [(each.settings["lr"], each.score_std) for each in ranking] == [(2, 0), (1, 18**0.5), (3, None)]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_asha_stops_the_trials_that_are_worse_by_the_metric():
    """One trial at a time. The longer episodes have the higher return, and come second."""
    Path("search.yaml").write_text(
        "config: {env: 'toy_envs:Fixed', env_kwargs: {reward: 2}, workers: 0, total_steps: 4000, report_steps: 1000}\n"
        "space: {env_kwargs.length: {grid: [2, 5]}, lr: {uniform: [0, 0.1]}, seed: {grid: [0, 1]}}\n"
        "scheduler: asha\ninterval_steps: 1000\nmetric: -length_mean\n"
    )
    command = Command("tune", "search.yaml", preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))
    assert command.finish().returncode == 0, command.err
    results = rows("searches/search", "results.csv")
    found = [(row["rank"], float(row["score"]), float(row["return_mean"]), row["seeds"]) for row in results]
    assert found == [("1", 2, 4, "2")] * 2 + [("2", 5, 10, "2")] * 2
    assert [int(row["env_steps"]) >= 4000 for row in results] == [True, True, False, False]
    assert command.out.splitlines()[-4].split()[:5] == ["rank", "length_mean", "std", "return", "steps"]


def test_under_nohup_a_search_outlives_its_terminal():
    Path("search.yaml").write_text(
        "config: {env: 'toy_envs:Fixed', workers: 0, total_steps: 8000}\nspace: {seed: {grid: [0, 1, 2]}}\n"
    )
    command = Command("tune", "search.yaml", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    wait_for(lambda: list(Path("searches").glob("**/run/config.yaml")))
    os.killpg(command.pid, signal.SIGHUP)
    assert command.finish().returncode == 0, command.err
    assert [int(row["env_steps"]) >= 8000 for row in rows("searches/search", "results.csv")] == [True] * 3
