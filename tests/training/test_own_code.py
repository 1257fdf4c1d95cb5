"""Users' envs, networks and callbacks, and what they do with a finished run."""

import json
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from harness import Command, checkpoints, contents, rows, saved, small
from test_spaces import anything, assert_export_agrees
from torch import nn
from toy_envs import Fixed, notes, register_with_every_adapter

from ray_a3c import ConfigError, env_context, evaluate, load_policy, make_env, plot, resume, train
from ray_a3c.analysis.plots import band, curves
from ray_a3c.cli import main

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


def test_a_users_network_gets_nested_inputs_and_loads_only_when_trusted():
    space = Dict(picture=Box(0, 255, (3, 16, 16), np.uint8), pair=Tuple([Discrete(3), Box(-1, 1, (2,))]))
    train(anything(space, Box(-1, 1, (2,)), model="toy_models:Nested", model_kwargs={"width": 6}, recurrent="gru"))
    assert saved("run")["encoder.module.rest.weight"].shape == (6, 5)
    with pytest.raises(ConfigError, match="trust_code=True"):
        load_policy("run")
    assert load_policy("run", trust_code=True).act(space.sample())[1].shape == (2 * 2 * 2 + 6,)
    assert_export_agrees("run", batch=[1, 7], model="toy_models:Nested")


def test_load_policy_imports_nothing_that_a_folder_names():
    train(small())
    Path("trap.py").write_text("open('sprung', 'w')")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("toy_envs:", "trap:").replace("wrappers: []", "wrappers: [trap:w]"))
    assert load_policy("run").act([0.0])[0] in (0, 1)
    config.write_text(config.read_text().replace("model: auto", "model: trap:net"))
    with pytest.raises(ConfigError, match="trap:net"):
        load_policy("run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda _: nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4)), "layer '1', a BatchNorm1d"),
        (lambda _: nn.Sequential(nn.Sequential(nn.Dropout())), "layer '0.0', a Dropout"),
        (lambda _: nn.Linear(9, 4), "fails on a batch"),
        (lambda _: nn.Flatten(0), r"features of shape \(2, N\)"),
        (lambda _: None, "must return a torch module"),
        ("nature", "needs an image"),
    ],
)
def test_a_network_that_cannot_work_is_refused_at_the_start(factory, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(small(model=factory))
    assert not list(tmp_path.iterdir())


def test_a_network_with_nothing_to_train_but_heads_and_a_frozen_batch_norm_is_fine():
    summary = train(small(model=lambda _: nn.BatchNorm1d(1).eval().requires_grad_(False))).summary
    assert summary["ledger"]["applied"] == 9
    assert saved("run")["encoder.module.running_mean"] == 0


def test_a_warm_start_takes_weights_and_statistics_and_nothing_else():
    train(small("CartPole-v1", run_dir="first"))
    before = contents("first")
    assert train(small("CartPole-v1", warm_start="first", seed=5, optimizer="sgd")).summary["env_steps"] < 400
    for group in ("weights/", "statistics/"):
        np.testing.assert_equal(saved("run", group, which=0), saved("first", group))
    assert checkpoints("run")[0].name == "step-000000000000.safetensors"
    assert contents("first") == before
    with pytest.raises(ConfigError, match=r"do not fit this network: \S+ was \(64, 4\), and is \(64, 1\)"):
        train(small(warm_start="first", run_dir="third"))


def test_evaluation_does_not_favour_short_episodes():
    class Alternating(Fixed):
        def reset(self, **kwargs):
            self.length = 100 if self.length == 1 else 1
            return super().reset(**kwargs)

    train(small())
    result = evaluate("run", 4, env=Alternating)
    assert (result.returns, result.return_mean, result.capped) == ([1, 100, 1, 100], 50.5, 0)


def test_an_env_that_never_ends_is_capped_and_the_result_says_so():
    assert train(small(env_kwargs={"length": 10**9})).summary["return_mean"] is None
    result = CliRunner().invoke(
        main, ["evaluate", "run", "--episodes", "2", "--max-steps", "9", "--checkpoint", "best"]
    )
    assert "Mean return 9.00" in result.stdout
    assert "2 of them reached the step cap" in result.stdout


def test_evaluation_repeats_with_its_seed():
    train(small("CartPole-v1"))
    assert evaluate("run", 5, seed=1) == evaluate("run", 5, seed=1) != evaluate("run", 5, seed=2)


@pytest.mark.parametrize(("env", "size"), [("CartPole-v1", (600, 400)), ("ALE/Pong-v5", (160, 210))])
def test_videos_are_in_colour_with_no_screen(env, size, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train(small(env, envs_per_worker=1, total_steps=1))
    result = evaluate("run", 2, max_steps=20, video="-my %d videos")
    assert result == evaluate("run", 2, max_steps=20)
    for path, length in zip(sorted(Path("-my %d videos").absolute().iterdir()), result.lengths, strict=True):
        about, *frames = imageio_ffmpeg.read_frames(str(path))
        assert (about["size"], len(frames)) == (size, length + 1)
        assert np.ptp(np.frombuffer(frames[-1], np.uint8).reshape(-1, 3), axis=1).max() > 50


def test_an_env_that_cannot_render_says_so():
    train(small())
    with pytest.raises(ConfigError, match="cannot render"):
        evaluate("run", video="videos")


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
    grid, mean, low, high = band([np.array([[0, 10], [0, 10]]), np.array([[0, 20], [4, 44]])])
    assert (grid[-1], mean[-1], low[-1], high[-1]) == (10, 17, 10, 24)
