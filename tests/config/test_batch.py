"""The batch belongs to the run, whatever the number of workers."""

import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from harness import TESTS, parts, saved, simulated

from ray_a3c import Config, resume, train
from ray_a3c.cli import main
from ray_a3c.config.settings import overridden
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Probe, WorkerId
from ray_a3c.runs.settings import read_settings
from ray_a3c.training import resolve

RUN = {"env": "toy_envs:Fixed", "total_envs": 32, "batch_size": 1024}


def resolved(**settings):
    spec, envs = parts(Config(**{**settings, "workers": 0}))
    config, _ = resolve.check_code(Config(**settings))
    return resolve.resolved(config, Probe(envs.spaces, 1), spec.run_dir)


def split(config):
    return config.envs_per_worker, config.rollout_length, config.gradients_per_update


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"workers": 0}, (16, 64, 1)),
        ({"workers": 2}, (16, 64, 1)),
        ({"workers": 16}, (2, 64, 8)),
        ({"workers": 64}, (1, 32, 32)),
        ({"workers": 1000}, (1, 16, 250)),
        ({"workers": 64, "recurrent": "gru"}, (1, 64, 16)),
        ({"workers": 16, "mode": "a2c"}, (2, 64, None)),
        ({"workers": 16, "mode": "hogwild"}, (16, 64, None)),
        ({"workers": 1, "envs_per_worker": 1024}, (1024, 4, 1)),
        ({"workers": 16, "rollout_length": 128}, (2, 128, 4)),
        ({"workers": 16, "envs_per_worker": 1, "rollout_length": 8}, (1, 8, 4)),
    ],
    ids=str,
)
def test_workers_divide_the_envs_and_the_batch(settings, expected):
    assert split(resolved(**RUN, **settings)) == expected


def test_derived_values_follow_the_workers_of_a_new_run_and_given_ones_stay():
    train(Config(**RUN, workers=0, rollout_length=128, total_steps=1, run_dir="run"))
    settings = read_settings("run/config.yaml")
    assert split(resolved(**overridden(settings, {"workers": 16}))) == (2, 128, 4)
    assert split(resolved(**overridden(settings, {"workers": 16, "envs_per_worker": 16}))) == (16, 128, 4)
    assert split(resolved(**settings | {"workers": 16, "envs_per_worker": 1})) == (1, 128, 4)  # an edit of the file

    assert CliRunner().invoke(main, ["train", "--config", "run/config.yaml", "--run-dir", "again"]).exit_code == 0
    np.testing.assert_equal(saved("again"), saved("run"))
    resume("run", total_envs=8, total_steps=3000)
    assert read_settings("run/config.yaml")["envs_per_worker"] == 4


def test_the_gradients_per_update_of_a_released_config_follow_the_workers_too():
    settings = read_settings(TESTS / "fixtures/format-1/muon-embedding/config.yaml")
    config = resolved(**overridden(settings, {"workers": 64}))
    assert split(config) == (settings["envs_per_worker"], settings["rollout_length"], 16)


@pytest.mark.parametrize(("mode", "count"), [("a3c", 1), ("hogwild", None), ("a2c", None)])
def test_the_paper_preset_applies_each_gradient_however_many_workers_there_are(mode, count):
    settings = {"env": "PongNoFrameskip-v4", "preset": "paper", "workers": 16, "mode": mode}
    resolve.check_mode(resolve.check_code(Config(**settings))[0])
    config = resolved(**settings)
    assert (*split(config), config.sum_on_nodes) == (1, 5, count, False)


def test_sixteen_workers_of_the_paper_preset_make_an_update_of_each_gradient():
    learner = simulated(Config(env="CartPole-v1", preset="paper", model="mlp", workers=16, total_steps=400)).learner
    assert learner.state.version == learner.ledger["sent"] >= 80


def test_the_update_follows_the_workers_that_are_alive():
    learner = Learner(parts(Config(**RUN, workers=1000, min_workers=16))[0])
    workers = [learner.add_worker(WorkerId(index, -1)) for index in range(64)]
    assert split(learner.config) == (1, 32, 32)
    for worker in workers[16:]:
        learner.remove_worker(worker, sent=0)
    assert split(learner.config) == (1, 64, 8)
    assert learner.reply().commands.settings["rollout_length"] == 64


def test_sixteen_workers_solve_cartpole_in_about_the_steps_of_two():
    config = Config(env="CartPole-v1", workers=16, stop_return=400, total_steps=200_000)
    runner = simulated(config)
    assert runner.learner.stop_reason == "stop_return"
    assert max(report["staleness_mean"] for report in runner.reports) < 2
    assert any(report["gradient_noise_scale"] for report in runner.reports)


def test_a_cheap_env_gets_the_few_workers_that_help_and_a_costly_one_all(shared_ray, caplog):
    def costly():
        from toy_envs import Fixed

        env = Fixed()
        env.observe = lambda: time.sleep(0.005) or np.zeros(1, np.float32)
        return env

    tiny = {"total_envs": 8, "batch_size": 32, "total_steps": 1}
    train(Config(env="CartPole-v1", run_dir="cheap", **tiny))
    assert "using 4 of the 6 workers that fit" in caplog.text
    train(Config(env=costly, run_dir="costly", **tiny))
    assert [read_settings(Path(name, "config.yaml"))["workers"] for name in ("cheap", "costly")] == [4, 6]
