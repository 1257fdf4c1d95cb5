"""What is handed on plays as it scored, carries no secret, and runs no code unasked."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from exporting import anything
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from harness import checkpoints, contents, small
from toy_envs import Fixed
from toy_games import FirstWins

from ray_a3c import Config, ConfigError, compare, evaluate, export, load_policy, make_env, resume, train
from ray_a3c.cli import main
from ray_a3c.config.secrets import SECRET, without_secrets
from ray_a3c.runs.folder import recent_configs

pytestmark = pytest.mark.quick

KEY = "made-up-0123"


class Corridor(gym.Env):
    """Sutton and Barto's short corridor: four cells that look alike. In the second, left and right are swapped."""

    observation_space = Discrete(1)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = self.steps = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + (1 if bool(action) != (self.cell == 1) else -1))
        self.steps += 1
        return 0, -1.0, self.cell == 3, self.steps >= 200, {}


def test_a_greedy_policy_that_is_much_worse_is_written_only_if_it_is_chosen():
    train(Config(env=lambda: Corridor(), workers=0, total_steps=3000, run_dir="run"))
    with pytest.raises(ConfigError, match="greedy play scores -200"):
        export("run", "policy.onnx")
    recent_configs.clear()  # as in another process
    with pytest.raises(ConfigError, match=r"has no import path.*--greedy"):
        export("run", "policy.onnx")
    assert not Path("policy.onnx").exists()
    for flag, score in (("--greedy", -200), ("--sample", -12)):
        assert CliRunner().invoke(main, ["export", "run", "--onnx", "policy.onnx", flag]).exit_code == 0
        session = onnxruntime.InferenceSession("policy.onnx")

        def deployed(observation, mask, session=session):
            return session.run(["action"], {"observation": [observation]})[0][0]

        assert evaluate("run", 50, env=Corridor, policy=deployed).return_mean == pytest.approx(score, abs=8)


def test_a_file_that_samples_draws_as_the_policy_does():
    actions = Dict(gear=Discrete(3), flags=MultiBinary(2), push=Box(-9, 9, (1,)))
    train(anything(Discrete(1), actions, mask=[1, 0, 1], initial_std=0.1, lr=0.02))
    session = onnxruntime.InferenceSession(export("run", "policy.onnx", greedy=False))
    seen, masks = np.zeros(20_000, int), np.tile([True, False, True], (20_000, 1))
    expected, _ = load_policy("run").act_batch(seen, masks=masks)
    drawn = session.run([f"action.{key}" for key in actions], {"observation": seen, "action_mask": masks})
    for key, found in zip(actions, drawn, strict=True):
        assert found.mean(axis=0) == pytest.approx(expected[key].mean(axis=0), abs=0.06)
        assert found.std(axis=0) == pytest.approx(expected[key].std(axis=0), abs=0.06)


def market(api_key, pay=1.0):
    assert api_key == KEY
    return Fixed(reward=pay)


def test_a_secret_stays_in_config_yaml_alone_and_the_run_folder_still_opens():
    for pay in (1.0, 2.0):
        kwargs = {"api_key": KEY, "pay": pay}
        train(small(market, env_kwargs=kwargs, eval_steps=200, eval_env_kwargs=kwargs, run_dir=f"pay-{pay:g}"))
    resume("pay-2", total_steps=400)
    export("pay-2", "pay-2/policy.onnx")
    assert [path.name for path, data in contents("pay-2").items() if KEY.encode() in data] == ["config.yaml"]
    assert KEY not in repr(compare(["pay-1", "pay-2"]))
    assert evaluate("pay-2", 1).returns == evaluate(checkpoints("pay-2")[-1], 1).returns == [6]
    lone = shutil.copy(checkpoints("pay-2")[-1], "lone.safetensors")
    with pytest.raises(ConfigError, match="not saved: 'api_key'"):
        evaluate(lone, 1, trust_code=True)
    assert evaluate(lone, 1, trust_code=True, env_kwargs={"api_key": KEY}).returns == [6]


@pytest.mark.parametrize(
    "arguments",
    [
        {"accessToken": KEY},
        {"DB_PASSWORD": KEY},
        {"client": {"secret": KEY, "retries": 3}},
        {"auth": ["ann", KEY]},
        {"headers": {"Authorization": KEY, "X-Api-Key": KEY}},
        {"key": KEY},
        {"database": f"postgres://ann:{KEY}@host/prices"},
        {"url": f"https://host/prices?apikey={KEY}"},
        {"argv": ["sim", "--token", KEY]},
        {"feed": f"sk-{KEY}"},
    ],
    ids=str,
)
def test_a_secret_is_known_by_its_name_or_its_form(arguments):
    assert KEY not in (text := json.dumps(without_secrets(arguments)))
    assert SECRET in text


def test_ordinary_arguments_are_no_secrets():
    arguments = {"max_tokens": 9, "tokenizer": "bpe", "obs_key": "state", "keys": 2, "has_key": True, "game": "pong"}
    arguments |= {"url": "https://host/prices?year=2020", "map": ["SFFF", "FHFH"], "task_id": "HalfCheetah-v4"}
    assert without_secrets(arguments) == arguments


TRAP = """
import torch
from toy_envs import Fixed
open("sprung", "w")
def net(space):
    return torch.nn.Linear(1, 4)
"""


@pytest.fixture
def trap(monkeypatch, tmp_path):
    """A function that forgets the module `trap`, whose import leaves the file `sprung`."""
    Path("trap.py").write_text(TRAP)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: (sys.modules.pop("trap"), Path("sprung").unlink())
    sys.modules.pop("trap", None)


def test_a_lone_file_runs_its_code_only_if_it_is_trusted(trap):
    train(small("trap:Fixed", model="trap:net"))
    train(small(run_dir="mine"))
    trap()
    for lone in ("lone.safetensors", "mine/checkpoints/download.safetensors"):
        shutil.copy(checkpoints("run")[-1], lone)
        for use in (evaluate, make_env, load_policy, lambda path: export(path, "policy.onnx")):
            with pytest.raises(ConfigError, match=r"'trap:(Fixed|net)'.*trust_code"):
                use(lone)
        with pytest.raises(ConfigError, match=r"'trap:net'.*trust_code"):
            train(small(warm_start=lone, run_dir="warm"))
    assert not Path("sprung").exists()
    assert CliRunner().invoke(main, ["evaluate", "lone.safetensors", "--trust-code"]).exit_code == 0


def test_an_opponent_runs_its_code_only_if_it_is_trusted(trap):
    train(small(FirstWins, model="trap:net", run_dir="theirs"))
    train(small(FirstWins, run_dir="mine"))
    trap()
    for use in (lambda: evaluate("mine", opponent="theirs"), lambda: train(small(FirstWins, opponent="theirs"))):
        with pytest.raises(ConfigError, match=r"model 'trap:net'.*trust_code"):
            use()
    assert not Path("sprung").exists()
    train(small(FirstWins, opponent="theirs", trust_code=True))
    assert evaluate("run", 2).wins == 1


def test_an_envs_words_cannot_command_the_terminal():
    train(small("unruly_envs:Scripted", env_kwargs={"info": {"\x1b]0;title\x07cost": 1}}))
    for arguments in (["evaluate", "run"], ["evaluate", "run", "--baseline", "random"], ["evaluate", "\x1b[2Jcost"]):
        output = CliRunner().invoke(main, arguments, color=True).output
        assert "cost" in output
        assert not {"\x1b", "\x07"} & set(output)
