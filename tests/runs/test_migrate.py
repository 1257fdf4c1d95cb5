"""What earlier releases stored opens whole: each policy acts as it did, and each run goes on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from harness import TESTS, assert_consistent, checkpoints, contents, record, rows, saved, small
from safetensors import safe_open
from stored_runs import behaviour

from ray_a3c import ConfigError, compare, evaluate, load_policy, resume, train
from ray_a3c.cli import main
from ray_a3c.runs.settings import read_settings, saved_settings

FIXTURES = sorted((TESTS / "fixtures").glob("format-*/*"))
RENAMED = {"spent_head": "elapsed_head", "/return/": "/returns/", "/centred_return/": "/centred_returns/"}
RENAMED |= {"/length/": "/episode_lengths/", "/advantage/": "/advantages/"}
RENAMED |= {"/rewarded/": "/nonzero_reward_rate/", "/paid/": "/informative_reward_rate/"}
FLAGS = {"statistics/terminated/count": "termination_seen", "statistics/signal/count": "reward_variation_seen"}


def name_of(fixture):
    return f"{fixture.parent.name}/{fixture.name}"


def copied(name):
    return shutil.copytree(TESTS / "fixtures/format-1" / name, Path("run"))


def assert_behaves_as(fixture, run_dir):
    found = behaviour(run_dir)
    for key, expected in json.loads((fixture / "behaviour.json").read_text()).items():
        assert found[key] == pytest.approx(expected, rel=1e-4, abs=1e-5), key


@pytest.mark.quick
@pytest.mark.parametrize("fixture", FIXTURES, ids=name_of)
def test_a_stored_policy_acts_as_it_did_and_reading_it_changes_no_file(fixture):
    before = contents(shutil.copytree(fixture, "run"))
    assert_behaves_as(fixture, "run")
    assert evaluate("run", 1, max_steps=3).lengths[0] > 0
    assert contents("run") == before


@pytest.mark.parametrize("fixture", [path for path in FIXTURES if (path / "expected.json").exists()], ids=name_of)
def test_a_stored_policy_takes_the_actions_that_its_own_release_took(fixture):
    expected = json.loads((fixture / "expected.json").read_text())
    for checkpoint in ("last", "best"):
        policy, state = load_policy(fixture, checkpoint=checkpoint), None
        for observation, action in zip(expected["observations"], expected[checkpoint], strict=True):
            found, state = policy.act(np.array(observation), state, greedy=True)
            np.testing.assert_allclose(found, action, atol=1e-5)


@pytest.mark.parametrize("fixture", FIXTURES, ids=name_of)
def test_a_stored_run_is_saved_again_whole_and_goes_on_with_its_settings(fixture):
    shutil.copytree(fixture, "run")
    summary = json.loads(Path("run/summary.json").read_text())
    arrays, earlier, books = saved("run", ""), rows("run"), record(checkpoints("run")[-1])["books"]
    assert resume("run").summary["ledger"] == summary["ledger"]

    with safe_open(checkpoints("run")[-1], "numpy") as file:
        assert file.metadata()["format_version"] == "2"
    assert_behaves_as(fixture, "run")
    new_arrays, new_books = saved("run", ""), record(checkpoints("run")[-1])["books"]
    for name, array in arrays.items():
        if "/terminated/" in name or "/signal/" in name:
            assert name not in FLAGS or new_arrays[f"statistics/{FLAGS[name]}"]
        elif name != "momentum/encoder.module.table.weight":
            for old, new in RENAMED.items():
                name = name.replace(old, new)
            np.testing.assert_equal(new_arrays[name], array, name)
    counters = books.keys() - {"window", "return_mean"}
    assert {key: new_books[key] for key in counters} == {key: books[key] for key in counters}

    resume("run", total_steps=summary["env_steps"] + 200)
    before, after = (yaml.safe_load(Path(folder, "config.yaml").read_bytes()) for folder in (fixture, "run"))
    changed = {key for key in before if before[key] != after.get(key, "gone")} - {"recipe", "total_steps", "derived"}
    assert changed == ({"env_kwargs"} if fixture.name == "ram-id" else set())
    assert [{key: row[key] for key in earlier[0]} for row in rows("run")[: len(earlier)]] == earlier
    assert_consistent("run")


def test_settings_that_are_newer_than_a_run_have_the_values_that_it_behaved_by_and_not_a_presets():
    resume(copied("pendulum-lstm"))
    keys = ("initial_std", "total_envs", "batch_size", "target_kl", "critic_lambda", "muon_weight_decay")
    assert [read_settings("run/config.yaml")[key] for key in keys] == [1, None, None, None, None, 0.4]


@pytest.mark.parametrize("name", ["blackjack", "continuous", "recipe-1", "paper", "large-argument"])
def test_a_stored_runs_config_starts_a_new_run_with_its_settings(name):
    copied(name)
    result = CliRunner().invoke(main, ["train", "--config", "run/config.yaml", "--run-dir", "new", "--total-steps=1"])
    assert result.exit_code == 0, result.output
    old, new = saved_settings("run"), saved_settings("new")
    assert {key for key in old if old[key] != new[key]} - {"derived", "env_kwargs"} == {"total_steps"}


def test_a_config_that_has_left_its_run_folder_is_read_too_but_a_recipe_by_hand_is_refused():
    shutil.copy(TESTS / "fixtures/format-1/classic/config.yaml", "best.yaml")
    assert read_settings("best.yaml")["env"] == "CartPole-v1"
    Path("mine.yaml").write_text("env: CartPole-v1\nrecipe: 2\n")
    with pytest.raises(ConfigError, match="line 2: unknown setting 'recipe'"):
        read_settings("mine.yaml")


def test_a_large_argument_outlives_resumes_and_opens_from_a_lone_checkpoint(caplog):
    copied("large-argument")
    assert resume("run", total_steps=700, env_kwargs={"cells": np.ones((150, 150), int)}).summary["error"] is None
    assert resume("run", total_steps=800).summary["return_mean"] == 3 * 150 * 150
    shutil.move(checkpoints("run")[-1], "policy.safetensors")
    assert evaluate("policy.safetensors", 1, trust_code=True).returns == [3 * 150 * 150]
    assert "too large" not in caplog.text


def test_an_embedding_that_muon_stepped_resumes_under_adam_with_a_first_step_of_lr():
    copied("muon-embedding")
    before, steps = saved("run")["encoder.module.table.weight"], record(checkpoints("run")[-1])["env_steps"]
    resume("run", total_steps=steps + 1, epochs=1, lr=0.01, optimizer_epsilon=1e-12, lr_schedule="constant")
    assert np.abs(saved("run")["encoder.module.table.weight"] - before)[0] == pytest.approx(0.01, rel=1e-3)


def test_a_run_on_an_id_for_ram_goes_on_with_the_frames_that_it_was_trained_on():
    copied("ram-id")
    for steps in (300, 400):
        summary = resume("run", total_steps=steps).summary
        assert summary["frames"] == 4 * summary["env_steps"] >= 4 * steps
    assert evaluate("run", episodes=1, max_steps=3).lengths == [3]


def test_a_steered_run_keeps_its_calls_state_columns_and_best_score():
    copied("steered")
    held_out = record(checkpoints("run")[-1])["held_out"]
    assert resume("run", total_steps=1000).summary["return_mean"] == 3 * 7
    after = record(checkpoints("run")[-1])
    assert (after["steering"]["state"], rows("run")[-1]["custom/level"]) == ({"level": 7}, "7")
    assert (after["held_out"]["best_score"], after["held_out"]["without_gain"]) == (3, held_out["without_gain"] + 2)


@pytest.mark.parametrize(("name", "env"), [("blackjack", "Blackjack-v1"), ("flattened-frames", "stacked_frames")])
def test_a_lone_file_with_no_settings_is_a_warm_start_whose_network_stays(name, env):
    fixture = TESTS / "fixtures/format-1" / name
    shutil.copy(checkpoints(fixture)[-1], "lone.safetensors")
    with pytest.raises(ConfigError, match="does not hold its run's settings"):
        load_policy("lone.safetensors")
    settings = {key: saved_settings(fixture)[key] for key in ("env", "model_kwargs")}
    assert env in settings["env"]
    train(small(**settings, warm_start="lone.safetensors"))
    resume("run", total_steps=400)
    np.testing.assert_equal(saved("run", which=0), saved(fixture))
    assert load_policy(checkpoints(fixture)[-1]).action_space == load_policy("run").action_space


def test_a_stored_run_and_a_new_one_with_its_settings_are_one_group():
    copied("classic")
    train(small(**saved_settings("run") | {"seed": 1, "run_dir": "new"}))
    assert [len(group.run_dirs) for group in compare(["run", "new"]).groups] == [2]
