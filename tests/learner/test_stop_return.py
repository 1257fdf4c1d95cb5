"""The saved policy is the one that reached `stop_return`."""

import pytest
from harness import column, parts, small

from ray_a3c import Config, evaluate, resume, train
from ray_a3c.envs.contract import Episode
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import RolloutStats, WorkerId

pytestmark = pytest.mark.quick


def test_stop_return_holds_the_weights_until_they_have_proven_it_and_lets_go_if_they_fail():
    learner = Learner(parts(small(stop_return=10, total_steps=10**6))[0])

    def play(count, score):
        for _ in range(count):
            learner.admit(RolloutStats(WorkerId(0, 0), 1, [(1, Episode(score, 1, {}))]))
        return learner.lr > 0, learner.stop_reason

    assert play(100, 0.0) == play(29, 20.0) == (True, None)
    assert play(1, 20.0) == (False, None)  # 20 more like these would bring the mean to 10
    assert play(11, 0.0) == (True, None)
    assert play(9, 100.0) == (False, None)
    assert learner.state.return_mean == 15
    assert play(20, 11.0) == (False, "stop_return")


def test_a_run_that_has_reached_stop_return_stays_finished_and_goes_on_for_a_higher_one():
    steps = train(small(stop_return=3, total_steps=1000)).summary["env_steps"]
    assert resume("run").summary["env_steps"] == steps < 1000
    resume("run", stop_return=4)
    assert column("run", "lr")[-1] > 0


def test_the_saved_policy_has_the_level_of_stop_return_and_a_healthy_run_says_nothing(caplog):
    result = train(Config(env="CartPole-v1", workers=0, stop_return=475))
    assert evaluate(result.run_dir).return_mean > 450
    assert not caplog.text
    assert 0 < column(result.run_dir, "approx_kl")[0] < 0.1
