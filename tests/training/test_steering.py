"""Curricula: calls to the envs, the user's columns and state, and the current policy."""

import os
import shutil
import signal
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from harness import actor_pids, checkpoints, rows, small
from toy_envs import Faulty, note, notes

from ray_a3c import Config, ConfigError, Trainer, evaluate, load_policy, resume, train
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.settings import saved_settings


class Corridor(gym.Env):
    """Each step forward needs the door that the sign shows, of four. A wrong door ends the episode with nothing."""

    observation_space = Box(0, 1, (4,))
    action_space = Discrete(4)

    def __init__(self, folder=None, length=20):
        self.folder, self.length = folder, length

    def set_length(self, length):
        if length > 100:
            raise ValueError("no corridor is that long")
        self.length = length

    def observe(self):
        self.door = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.door]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        if self.folder:
            note(self.folder, event="episode", length=self.length)
        return self.observe(), {}

    def step(self, action):
        right = action == self.door
        self.position += 1
        arrived = right and self.position >= self.length
        return self.observe(), float(arrived), bool(arrived or not right), False, {}


def curriculum(trainer, between_reports):
    trainer.call_envs("set_length", trainer.state.setdefault("length", 1))
    while not trainer.done and between_reports():
        if (trainer.step()["return_mean"] or 0) > 0.7 and trainer.state["length"] < 20:
            trainer.state["length"] = min(2 * trainer.state["length"], 20)
            trainer.call_envs("set_length", trainer.state["length"])
            trainer.log(length=trainer.state["length"])


def test_a_corridor_is_too_long_to_solve_directly():
    summary = train(Config(env=Corridor, workers=0, total_steps=10_000, run_dir="run")).summary
    assert summary["episodes"] > 5000
    assert {row["return"] for row in rows("run", "episodes.csv")} == {"0.0"}


class NotedTrainer(Trainer):
    def call_envs(self, name, length):
        note(self.config.env_kwargs["folder"], event="asked", length=length)
        super().call_envs(name, length)
        note(self.config.env_kwargs["folder"], event="answered", length=length)


def test_a_curriculum_solves_it_through_a_killed_worker_a_killed_learner_and_a_resume(shared_ray, tmp_path):
    victims = {2: "WorkerActor", 4: "LearnerActor"}

    def strike_until_length_8():
        if victim := victims.pop(trainer.state["length"], None):
            trainer.checkpoint()
            os.kill(*actor_pids(victim), signal.SIGKILL)
        return trainer.state["length"] < 8

    settings = {"workers": 1, "batch_size": 256, "total_envs": 16, "report_steps": 500, "total_steps": 200_000}
    config = Config(env=Corridor, env_kwargs={"folder": tmp_path}, run_dir="run", **settings)
    with NotedTrainer(config) as trainer:
        curriculum(trainer, strike_until_length_8)
    assert (trainer.summary["worker_restarts"], trainer.summary["learner_restarts"]) == (1, 1)

    with NotedTrainer(config.replace(workers=0), resume=True) as trainer:
        assert trainer.state == {"length": 8}
        trainer.step()  # the envs get the saved call, and not yet one of the loop's
        curriculum(trainer, lambda: float(rows("run")[-1]["length_mean"]) < 18)
    assert evaluate("run", env_kwargs={"folder": None}, greedy=True).lengths == [20] * 10
    assert rows("run")[-1]["custom/length"] == "20"

    allowed = set()
    for entry in notes(tmp_path):
        if entry["event"] == "episode":
            assert entry["length"] in allowed
        else:
            allowed = {entry["length"]} | (allowed if entry["event"] == "asked" else set())
    assert {entry["length"] for entry in notes(tmp_path, "episode")} >= {1, 8, 20}  # a kill may leave a length unplayed


@pytest.mark.parametrize(("mode", "workers"), [("a3c", 0), ("a2c", 2)])
def test_a_call_that_raises_is_raised_to_the_caller_and_not_kept(mode, workers, request, tmp_path):
    if workers:
        request.getfixturevalue("shared_ray")
    config = small(Corridor, env_kwargs={"folder": tmp_path}, mode=mode, workers=workers, total_steps=10**9)
    with Trainer(config) as trainer:
        with pytest.raises(ConfigError, match="have a method 'set_lenght'"):
            trainer.call_envs("set_lenght", 3)
        trainer.call_envs("set_length", 3)
        trainer.step()
        with pytest.raises(ValueError, match="no corridor is that long"):
            trainer.call_envs("set_length", 101)
        trainer.log(level=np.float32(0.5))
        report = trainer.step()
        assert report["custom/level"] == 0.5
    assert [row["custom/level"] for row in rows("run")] == ["", *["0.5"] * (len(rows("run")) - 1)]
    assert trainer.summary["worker_restarts"] == 0
    before = len(notes(tmp_path))
    with Trainer(config.replace(workers=0), resume=True) as trainer:
        assert trainer.step()["custom/level"] == 0.5
    assert {entry["length"] for entry in notes(tmp_path)[before:]} == {3}


class Told(Faulty):
    def tell(self, *arguments):
        self.note("told", arguments=repr(arguments))


def test_a_rebuilt_env_and_a_resume_get_the_newest_call_with_its_own_types(tmp_path):
    config = small(Told, env_kwargs={"folder": tmp_path, "fault": "raise"}, envs_per_worker=1)
    arguments = ({1: (2, 3)}, np.arange(2), Path("a"))
    with Trainer(config) as trainer:
        trainer.call_envs("tell", "old")
        trainer.call_envs("tell", *arguments)
        with pytest.raises(ConfigError, match="saved for a resume"):
            trainer.call_envs("tell", threading.Lock())
        trainer.step()
    train(config, resume=True)
    assert [entry["arguments"] for entry in notes(tmp_path, "told")] == ["('old',)", *[repr(arguments)] * 3]


@pytest.mark.parametrize("value", [{1, 2}, {1: 2}, "x" * 10**6], ids=["set", "number key", "large"])
def test_a_state_that_would_not_come_back_is_refused_and_the_weights_are_saved(value):
    with Trainer(small()) as trainer:
        trainer.state["stage"] = np.int64(2)
        trainer.step()
        trainer.state["other"] = value
        with pytest.raises(ConfigError, match="must be JSON"):
            trainer.step()
    with Trainer(small(), resume=True) as trainer:
        assert (trainer.state, trainer.summary["env_steps"]) == ({"stage": 2}, 128)


def test_the_policy_and_the_folder_of_a_run_that_is_training_have_the_current_weights():
    with Trainer(small(total_steps=10**9)) as trainer:
        steps = trainer.step()["env_steps"]
        assert evaluate("run", episodes=1).env_steps == steps
        early = trainer.policy()
        value = early.value([1.0])
        trainer.step()
        assert load_policy("run").value([1.0]) == trainer.policy().value([1.0]) != value == early.value([1.0])


def test_a_checkpoint_file_opens_away_from_its_folder():
    train(small(env_kwargs={"length": 7}))
    shutil.move(Checkpoints(Path("run")).best_path, "policy.safetensors")
    shutil.rmtree("run")
    assert evaluate("policy.safetensors", episodes=1, trust_code=True).lengths == [7]


def test_a_callback_may_set_at_the_last_report():
    class Anneal:
        def on_start(self, trainer):
            self.trainer = trainer

        def __call__(self, report):
            self.trainer.set(entropy_coef=1 / report["env_steps"])

    assert train(small(), [Anneal()]).summary["stop_reason"] == "total_steps"


def test_settings_and_state_go_back_together_after_a_crash():
    with Trainer(small(total_steps=10**6)) as trainer:
        for level in (1, 2):
            trainer.checkpoint()
            trainer.set(entropy_coef=level)
            trainer.state["level"] = level
            trainer.step()
        shutil.copytree("run", "crashed")
    with Trainer(Config(env="toy_envs:Fixed", run_dir="crashed"), resume=True) as trainer:
        assert (trainer.config.entropy_coef, trainer.state) == (1, {"level": 1})


def test_a_checkpoint_that_was_asked_for_and_a_finished_runs_last_are_never_pruned():
    with Trainer(small(checkpoint_seconds=1e-9, report_steps=32)) as trainer:
        trainer.step()
        trainer.checkpoint()
        while not trainer.done:
            trainer.step()
    resume("run", total_steps=640)
    assert [int(path.stem.removeprefix("step-")) for path in checkpoints("run")] == [32, 320, 576, 608, 640]


@pytest.mark.parametrize(("given", "later"), [({}, None), ({"critic_lambda": 0.6}, 0.6)])
def test_the_presets_critic_lambda_gives_way_to_a_later_gae_lambda(given, later):
    with Trainer(small("Pendulum-v1", **given)) as trainer:
        assert trainer.config.critic_lambda == given.get("critic_lambda", 0.97)
        shutil.copytree("run", "copy")
        trainer.set(gae_lambda=0.5)
        assert trainer.config.critic_lambda == later
    resume("copy", gae_lambda=0.5)
    assert [saved_settings(run)["critic_lambda"] for run in ("run", "copy")] == [later, later]
