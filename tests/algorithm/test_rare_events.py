"""Rare penalties, rare readings and readings in odd units reach the policy."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import small

from ray_a3c import Config, ConfigError, evaluate, load_policy, train
from ray_a3c.models.statistics import Moments, Statistics
from ray_a3c.models.value_units import with_recovered_scale

pytestmark = pytest.mark.quick


class Bandit(gym.Env):
    """Episodes of one step. `draw(random)` gives what is seen and the truth, and `pay(random, truth, action)`."""

    action_space = Discrete(2)

    def __init__(self, space, draw, pay=lambda random, truth, action: action == truth):
        self.observation_space, self.draw, self.pay = space, draw, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.truth = self.draw(self.np_random)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(self.pay(self.np_random, self.truth, action)), True, False, {}


def trained(env, steps, **settings):
    return train(Config(env=env, workers=0, total_steps=steps, **settings)).run_dir


@pytest.mark.parametrize(("chance", "cost", "steps"), [(0.01, 1e5, 20_000), (0.001, 1e7, 40_000)])
def test_a_rare_penalty_is_avoided(chance, cost, steps):
    def pay(random, _, speeding):
        return -cost if speeding and random.random() < chance else 1 + speeding

    run_dir = trained(lambda: Bandit(Discrete(1), lambda _: (0, None), pay), steps)
    assert load_policy(run_dir).probabilities(0)[1] < 0.5


def test_the_scale_forgets_a_huge_reward_and_waits_longer_each_time_that_it_comes_again():
    def recent(steps, size=1.0):
        return Statistics(recent_returns=Moments(steps, 0.0, 1.0), recent_sizes=Moments(steps, size, 0.0))

    huge = Statistics(returns=Moments(5000, 0.0, 1e8))
    assert with_recovered_scale(huge + recent(1000)) == Statistics(returns=Moments(1000, 0.0, 1.0), recoveries=1)
    again = replace(huge, recoveries=1)
    assert [with_recovered_scale(again + recent(steps)).recoveries for steps in (3999, 4000)] == [1, 2]
    for size in (0.0, 2000.0):  # no reward at all, and the usual ones at the start of long episodes
        assert with_recovered_scale(huge + recent(1000, size)) == huge


@pytest.mark.parametrize(("far", "bounded"), [(1000, True), (1000, False), (1e-3, False)])
def test_a_depth_channel_in_any_unit_leaves_the_colours_visible(far, bounded):
    def draw(random):
        colour, picture = random.integers(2), np.zeros((16, 16, 4), np.float32)
        picture[4:12, 4:12, colour] = 1
        picture[..., 3] = far * random.uniform(0.5, 1.5, (16, 16))
        return picture, colour

    def env():
        return Bandit(Box(0, np.float32([[[1, 1, 1, 2 * far if bounded else np.inf]] * 16] * 16)), draw)

    assert evaluate(trained(env, 6000), 100, greedy=True, env=env).return_mean > 0.9


@pytest.mark.parametrize(("dtype", "now"), [(np.float64, 1.7e9), (np.float64, 1.7e14), (np.int64, 17 * 10**14)])
def test_thirty_units_beside_a_time_stamp_are_seen(dtype, now):
    def draw(random):
        late = random.integers(2)
        return np.array([now + 30 * late], dtype), late

    def env():
        return Bandit(Box(0, 4 * now, (1,), dtype), draw)

    assert evaluate(trained(env, 5000), 100, greedy=True, env=env).return_mean == 1


def test_a_time_stamp_in_a_float32_space_is_refused():
    with pytest.raises(ConfigError, match="1,700,000,030, whose last digits float32 cannot hold"):
        train(small(lambda: Bandit(Box(0, 4e9, (1,)), lambda _: (np.array([1.7e9 + 30]), 0))))


def alarms():
    """One step in 250 has an alarm. Level 2 calls for action 0, and level 3 for action 1."""

    def draw(random):
        level = random.integers(2, 4) * (random.random() < 0.004)
        return np.float32([level]), level - 2

    return Bandit(Box(0, 3, (1,)), draw)


def test_rare_readings_stay_apart():
    policy = load_policy(trained(alarms, 20_000))
    two, three = (policy.probabilities([level])[1] for level in (2, 3))
    assert three - two > 1e-3
    (inputs,) = policy.network.prepare([torch.tensor([[2.0], [3.0], [300.0], [400.0]])])
    assert inputs[1] / inputs[0] == pytest.approx(1.5, abs=0.1)
    assert inputs[1] < 5 < inputs[2] < inputs[3] < 50


@pytest.mark.parametrize(("constant", "dtype"), [(0, np.float32), (20, np.float32), (7.3, np.float64)])
def test_a_reading_that_never_changed_in_training_does_not_move_the_policy(constant, dtype):
    def draw(random):
        side = random.integers(2)
        return np.array([side, constant], dtype), side

    policy = load_policy(trained(lambda: Bandit(Box(-99, 99, (2,), dtype), draw), 3000))
    np.testing.assert_array_equal(policy.probabilities([1, constant]), policy.probabilities([1, constant + 0.01]))


@pytest.mark.parametrize(("readings", "size"), [(1, 1 / (1 - 2 * 0.001**0.5)), (400, 2 / 0.6)])
def test_the_first_change_of_a_constant_reading_is_a_few_deviations_at_most(readings, size):
    before, after = (np.full((steps, readings), level) for steps, level in ((10_000, 20.0), (10, 20.01)))
    assert 0.01 / (Moments.of_readings(before) + Moments.of_readings(after)).spread == pytest.approx(size, rel=0.01)
