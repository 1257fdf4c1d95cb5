"""The recipe has no budget in it, and its batch grows with the gradient noise scale."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from harness import PLAIN, column, gradient, next_gradient, parts, rows, saved, simulated, small, warmed_up
from toy_envs import Anything

from ray_a3c import Config, resume, train
from ray_a3c.algorithm.optimizers import learning_rate
from ray_a3c.learner.learner import Learner
from ray_a3c.learner.pace import NoiseScale
from ray_a3c.messages import Pace, WorkerId
from ray_a3c.modes.a3c import A3C
from ray_a3c.worker import worker as worker_module

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCarContinuous-v0", "toy_games:Unlike"])
def test_a_short_run_is_the_start_of_a_long_one(env):
    short = simulated(Config(env=env, workers=0, total_steps=6000, report_steps=2000)).reports
    long = simulated(Config(env=env, workers=0, total_steps=12_000, report_steps=2000)).reports
    for name in ("env_steps", "lr", "entropy", "value_loss"):
        assert [report[name] for report in short[:2]] == [report[name] for report in long[:2]]


def test_the_rate_falls_with_the_root_of_the_steps():
    config = Config(env="CartPole-v1", lr=1)
    assert [learning_rate(config, steps) for steps in (0, 100_000, 400_000, 10**7)] == pytest.approx([1, 1, 0.5, 0.1])


def test_a_resume_with_a_larger_budget_does_not_raise_the_rate():
    train(Config(env="CartPole-v1", workers=0, total_steps=120_000, epochs=1, run_dir="run"))
    resume("run", total_steps=140_000)
    rates = column("run", "lr")
    assert rates == sorted(rates, reverse=True)
    assert rates[-1] == pytest.approx(rates[0] * (10 / 14) ** 0.5, rel=0.01)


@pytest.mark.parametrize(("settings", "rate"), [({"lr_decay_steps": 2000}, 0.5), ({"lr_final_fraction": 0.2}, 0.8)])
def test_a_setting_that_describes_an_end_makes_the_schedule_linear(settings, rate):
    config = parts(Config(env="CartPole-v1", workers=0, lr=1, total_steps=4000, **settings))[0].config
    assert learning_rate(config, 1000) == pytest.approx(rate)


def pace_at(steps, noise_scale, workers, **settings):
    learner = Learner(parts(Config(env="toy_envs:Fixed", workers=workers, **settings))[0])
    for index in range(workers):
        learner.add_worker(WorkerId(index, -1))
    learner.state.env_steps = steps
    for sequence in range(1, 200):  # the signal is 1
        noise = {"noise": noise_scale / 100, "metrics": {"gradient_norm": (1 + noise_scale / 100) ** 0.5}}
        reply = A3C(learner).on_push(gradient(learner, 0, sequence, samples=100, **noise))
    return reply.popitem()[1].pace


@pytest.mark.parametrize(
    ("arguments", "settings", "pace"),
    [
        ((0, 10**5, 2), {}, Pace(1, 1, 1)),
        ((500_000, 2000, 2), {}, Pace(5, 1, 1)),
        ((500_000, 13_000, 2), {}, Pace(5, 1, 3)),
        ((500_000, 10**5, 2), {}, Pace(5, 1, 5)),
        ((500_000, 2000, 16), {}, Pace(5, 1, 8)),
        ((500_000, 9000, 16), {}, Pace(5, 2, 16)),
        ((10**7, 10**5, 16), {}, Pace(22, 8, 176)),
        ((500_000, 10**5, 16), {"gradients_per_update": 3}, Pace(5, 1, 3)),
        ((500_000, 10**5, 2), {"rollout_length": 8}, Pace(5, 1, 1)),
        ((500_000, 10**5, 16), {"epochs": 1}, Pace(1, 1, 8)),
    ],
    ids=str,
)
def test_the_window_follows_the_steps_and_the_batch_the_noise_unless_the_user_has_set_it(arguments, settings, pace):
    assert pace_at(*arguments, **settings) == pace


def test_the_noise_scale_is_the_variance_over_the_squared_mean(monkeypatch):
    """Only the critic's bias has a gradient here, which is minus the reward: of mean 1 and variance 9."""

    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(1), Discrete(1)), lambda _: np.random.normal(1, 3))

    monkeypatch.setattr(worker_module, "NOISE_INTERVAL", 1)
    estimates = []
    for envs, length in [(8, 8), (1, 64), (1, 16)]:
        _, worker = warmed_up(small(env, envs_per_worker=envs, rollout_length=length, gamma=0, **PLAIN))
        scale, found = NoiseScale(), []
        for _ in range(300):
            scale.add(next_gradient(worker).infos[0])
            found.append(scale.samples)
        estimates.append(np.mean(found[100:]))
    assert estimates == pytest.approx([9] * 3, rel=0.25)


@pytest.mark.parametrize("mode", ["a3c", "a2c", "hogwild"])
def test_every_mode_reports_the_noise_scale(mode):
    train(small("CartPole-v1", mode=mode))
    assert all(float(row["gradient_noise_scale"]) > 0 for row in rows("run"))


def test_measuring_the_noise_leaves_the_weights_as_they_would_be(monkeypatch):
    for interval in (1, 1000):
        monkeypatch.setattr(worker_module, "NOISE_INTERVAL", interval)
        train(small("CartPole-v1", epochs=2, run_dir=str(interval)))
    np.testing.assert_equal(saved("1"), saved("1000"))
