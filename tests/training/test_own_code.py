"""Users' envs, networks and callbacks, and what they do with a finished run."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from harness import Command, checkpoints, contents, rows, saved, small
from toy_envs import Fixed, notes, register_with_every_adapter

from ray_a3c import Config, ConfigError, env_context, evaluate, load_policy, make_env, resume, train

SCRIPT = """
import gymnasium as gym
from toy_envs import Fixed
from ray_a3c import Config, train

class Mine(Fixed):
    def __init__(self):
        super().__init__(reward=float(open("data/reward.txt").read()))

gym.register("Mine-v0", "__main__:Mine")
print(train(Config(env="Mine-v0", workers=1, total_steps=1)).summary["return_mean"])
"""
MODULE = """
from toy_envs import Fixed

def make(length):
    return Fixed(length, reward=float(open("data/reward.txt").read()))
"""


@pytest.fixture
def data():
    Path("data").mkdir()
    Path("data/reward.txt").write_text("2")


def test_an_env_registered_in_the_users_script_reaches_the_workers(data):
    command = Command(script=SCRIPT).finish()
    assert command.out == "6.0\n", command.err


def test_a_module_and_its_data_in_the_current_folder_train_resume_and_evaluate(data, shared_ray):
    Path("my_own_env.py").write_text(MODULE)
    assert train(small("my_own_env:make", env_kwargs={"length": 2}, workers=1)).summary["return_mean"] == 4
    assert resume("run", workers=0, total_steps=640).summary["env_steps"] == 640
    assert json.loads(Command("evaluate", "run", "--json").finish().out)["return_mean"] == 4


def test_wrappers_apply_in_training_and_in_make_env():
    wrappers = ["gymnasium.wrappers:TimeAwareObservation", gym.wrappers.FlattenObservation]
    train(small("CartPole-v1", wrappers=wrappers))
    observation, _ = make_env("run").reset()
    assert observation.shape == (5,)
    assert load_policy("run").act(observation)[0] in (0, 1)
    with pytest.raises(ValueError, match=r"observation has shape \(4,\), but its space says \(5,\)"):
        load_policy("run").act(observation[:4])


def test_four_licences_are_enough_for_four_workers_even_through_a_rebuild(shared_ray, tmp_path):
    kwargs = {"folder": tmp_path, "fault": "raise", "culprit": 2}
    train(small("toy_envs:Faulty", env_kwargs=kwargs, workers=4, envs_per_worker=1, mode="a2c"))
    changes = [{"built": 1, "closed": -1}.get(entry["event"], 0) for entry in notes(tmp_path)]
    assert (np.cumsum(changes).max(), sum(changes)) == (4, 0)
    built = notes(tmp_path, "built")
    assert sorted(entry["index"] for entry in built) == [0, 1, 2, 2, 3]
    assert {(entry["role"], entry["run_dir"]) for entry in built} == {("train", str(tmp_path / "run"))}
    evaluate("run", 1)
    assert notes(tmp_path, "built")[-1]["role"] == "evaluate"
    assert env_context().role == "standalone"


class OldStep(Fixed):
    def step(self, action):
        return self.observe(), 1, False, {}


class OldReset(Fixed):
    def reset(self):
        return np.zeros(1)


@pytest.mark.parametrize("env", [OldStep, OldReset, lambda: gym.wrappers.TimeLimit(OldStep(), 5)])
def test_the_old_api_is_named(env):
    with pytest.raises(ConfigError, match="old Gym API"):
        train(small(env))


class Succeeding(Fixed):
    """From its 19th episode on, it says that one in four is a success."""

    episodes = 0

    def step(self, action):
        *result, info = super().step(action)
        self.episodes += result[2]
        if result[2] and self.episodes > 18:
            info = {"is_success": self.episodes % 4 == 0, '=a,"b"\nc': 2, "note": "text", "nothing": np.nan}
        return *result, info


@pytest.mark.parametrize("env", register_with_every_adapter("Succeeding", Succeeding))
def test_numbers_from_info_become_columns_when_first_seen(env):
    per_episode = 4 if "NextStep" in env else 3
    config = small(env, envs_per_worker=1, rollout_length=8 * per_episode, report_steps=24, total_steps=72)
    train(config)
    assert [row["info/is_success"] for row in rows("run")] == ["", "", str(2 / 6)]
    resume("run", total_steps=24 * 40)
    last = rows("run")[-1]
    assert (last["info/is_success"], last['info/=a,"b"\nc']) == ("0.25", "2.0")
    assert len([name for name in last if name.startswith("info/")]) == 2
    assert len(rows("run")) == 40


def test_a_warm_start_takes_weights_and_statistics_and_nothing_else():
    train(small("CartPole-v1", run_dir="first"))
    before = contents("first")
    assert train(small("CartPole-v1", warm_start="first", seed=5, optimizer="sgd")).summary["env_steps"] < 400
    for group in ("weights/", "statistics/"):
        np.testing.assert_equal(saved("run", group, which=0), saved("first", group))
    assert checkpoints("run")[0].name == "step-000000000000.safetensors"
    assert contents("first") == before
    with pytest.raises(ConfigError, match=r"warm_start: the env's observation space is now"):
        train(small(warm_start="first", run_dir="third"))
    with pytest.raises(ConfigError, match=r"do not fit this network: \S+ was \(64,\), and is \(8,\)"):
        train(small("CartPole-v1", warm_start="first", model_kwargs={"width": 8}, run_dir="third"))


def test_a_warm_start_takes_the_settings_that_decide_how_its_source_acts():
    settings = {"recurrent": "gru", "normalize_observations": False, "model_kwargs": {"width": 8}}
    train(small("CartPole-v1", run_dir="first", wrappers=["gymnasium.wrappers:TimeAwareObservation"], **settings))
    train(small("CartPole-v1", warm_start=checkpoints("first")[-1], lr=0, seed=1))
    before, after = (load_policy(run).probabilities([1, 2, 3, 4, 5]) for run in ("first", "run"))
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(("given", "std"), [({}, 0.05), ({"initial_std": 0.4}, 0.4)])
def test_a_warm_start_keeps_its_sources_noise_unless_initial_std_is_given(given, std):
    config = Config(env="Pendulum-v1", workers=0, total_steps=1, lr=0)
    train(config.replace(initial_std=0.05, run_dir="first"))
    policy = load_policy(train(config.replace(warm_start="first", **given)).run_dir, seed=0)
    assert policy.act_batch(np.float32([[1, 0, 0]] * 2000))[0].std() / 2 == pytest.approx(std, rel=0.1)


def test_a_warm_start_with_other_action_bounds_is_refused():
    train(small("Pendulum-v1", run_dir="first"))
    with pytest.raises(ConfigError, match="action space is now"):
        train(small("Pendulum-v1", warm_start="first", wrappers=[lambda env: gym.wrappers.RescaleAction(env, 0, 1)]))


def test_a_wrappers_missing_argument_is_named_at_once():
    with pytest.raises(ConfigError, match=r"FrameStackObservation is called with the env alone.*'stack_size'"):
        train(small(wrappers=["gymnasium.wrappers:FrameStackObservation"]))
