"""The saved policy is the one that reached `stop_return`."""

import gymnasium as gym
import numpy as np
import pytest
from harness import column, parts, rows, small
from toy_envs import Fixed

from ray_a3c import Config, evaluate, resume, train
from ray_a3c.envs.contract import Episode
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import RolloutStats, WorkerId

pytestmark = pytest.mark.quick


class Judged:
    """A learner whose one worker has two envs, and a target of 10."""

    def __init__(self, length=1):
        self.learner = Learner(parts(small(stop_return=10, total_steps=10**9, envs_per_worker=2))[0])
        self.worker = self.learner.add_worker(WorkerId(0, -1))
        self.length = length

    def play(self, count, score, rows=(0, 1), knows_of_trial=True):
        """End so many episodes in each of `rows`. Returns whether the run learns, and why it stops."""
        for row in list(rows) * count:
            trial = self.learner.reply().pace.trial if knows_of_trial else None
            episodes = [(1, Episode(score, self.length, {}, row=row))]
            self.learner.admit(RolloutStats(self.worker, self.length, episodes, trial=trial, envs=2))
        return self.learner.lr > 0, self.learner.stop_reason


@pytest.mark.parametrize(("length", "each"), [(1, 50), (1000, 25), (10_000, 10)])
def test_held_weights_play_100_whole_episodes_or_20_if_those_are_costly(length, each):
    run = Judged(length)
    assert run.play(39, 11) == (True, None)
    assert run.play(1, 11) == run.play(30, 11, knows_of_trial=False) == (False, None)
    assert run.play(each, 11) == (False, None)  # the first of each env had begun before
    assert run.play(1, 11) == (False, "stop_return")


def test_the_episodes_that_end_first_prove_nothing_and_after_a_failed_trial_training_gets_as_many_steps():
    run = Judged()
    run.play(40, 11)
    assert run.play(150, 11, rows=[0]) == (False, None)
    assert run.play(1, -1000, rows=[1]) == (True, None)
    assert run.play(75, 11) == (True, None)
    assert run.play(1, 11) == (False, None)


def test_an_episode_that_never_ends_does_not_hold_the_weights_for_ever():
    run = Judged()
    run.play(40, 11)
    assert run.play(400, 11, rows=[0]) == (False, None)
    assert run.play(1, 11, rows=[0]) == (True, None)


def test_a_vector_env_of_one_row_reaches_stop_return():
    config = small(lambda: gym.vector.SyncVectorEnv([Fixed]), stop_return=3, total_steps=5000)
    assert train(config).summary["stop_reason"] == "stop_return"


class Room(gym.Env):
    """Reach either wall, 8 units away, within 40 steps. Drifting noise does that by itself."""

    observation_space = gym.spaces.Box(-10, 10, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.x, self.steps = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        self.x, self.steps = self.x + float(action[0]), self.steps + 1
        return np.float32([self.x]), float(abs(self.x) >= 8), abs(self.x) >= 8, self.steps >= 40, {}


def test_exploration_noise_does_not_meet_stop_return():
    summary = train(Config(env=Room, workers=0, stop_return=0.4, lr=0, total_steps=20_000, run_dir="idle")).summary
    assert max(column("idle", "return_mean")) > 0.4
    assert summary["stop_reason"] == "total_steps"
    assert train(Config(env=Room, workers=0, stop_return=0.4, run_dir="run")).summary["stop_reason"] == "stop_return"
    assert evaluate("run", 200).return_mean > 0.3


def test_a_run_that_has_reached_stop_return_says_that_it_is_finished_and_goes_on_for_a_higher_one(caplog):
    steps = train(small(stop_return=3, total_steps=1000)).summary["env_steps"]
    assert resume("run").summary["env_steps"] == steps < 1000
    assert "nothing to train" in caplog.text
    resume("run", stop_return=4)
    assert column("run", "lr")[-1] > 0


def test_the_saved_policy_has_the_level_of_stop_return_and_a_healthy_run_says_nothing(caplog):
    result = train(Config(env="CartPole-v1", workers=0, stop_return=475))
    assert evaluate(result.run_dir).return_mean > 450
    assert not caplog.text
    assert 0 < float(rows(result.run_dir)[0]["approx_kl"]) < 0.1
