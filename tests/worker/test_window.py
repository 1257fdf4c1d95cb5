"""What a gradient draws from a worker's recent rollouts."""

import dataclasses
import itertools
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import PLAIN, collected, next_gradient, small, warmed_up
from toy_envs import Anything
from toy_games import Nim, Relay

from ray_a3c.messages import Pace
from ray_a3c.worker import window

pytestmark = pytest.mark.quick


class Numbered(gym.Env):
    """Its observation and reward are a number that no other step has, and an episode has 5 steps."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)
    bases = itertools.count(0, 10_000)

    def __init__(self):
        self.number, self.time = next(self.bases) % 1_000_000, 0

    def reset(self, **arguments):
        self.number, self.time = self.number + 100, 0
        return np.float32([self.number]), {}

    def step(self, action):
        self.number, self.time = self.number + 1, self.time + 1
        return np.float32([self.number]), self.number - 1, False, self.time == 5, {}


def paced(pace, env=Numbered, **settings):
    learner, worker = warmed_up(small(env, **{"epochs": 4, **PLAIN, **settings}))
    worker.load(dataclasses.replace(learner.reply(), pace=pace))
    return worker


@pytest.mark.parametrize("pace", [Pace(1, 1), Pace(6, 1), Pace(6, 3), Pace(8, 8)], ids=str)
def test_every_step_is_used_and_on_average_epochs_times_and_never_after_it_has_left_the_window(pace):
    worker, uses, ages, steps = paced(pace), Counter(), {}, 0
    for turn in range(400 // pace.rollouts):
        numbers = collected(worker).rollout.rewards.ravel().tolist()
        assert len(numbers) == len(set(numbers)) <= 32 * pace.rollouts
        uses.update(numbers)
        steps += worker._played.steps
        assert max(turn - ages.setdefault(number, turn) for number in numbers) < 4 * pace.window / pace.rollouts + 8
    assert np.mean(list(uses.values())) == pytest.approx(4, rel=0.1)
    assert len(uses) > steps - 2 * 32  # only the newest rollouts may still be waiting


def test_a_drawn_step_bootstraps_from_its_own_next_observation_across_time_limits_and_changes_of_length():
    worker = paced(Pace(5, 2), gamma=1, gae_lambda=0, model=lambda space: torch.nn.Flatten())
    worker.network.value_head.weight.data.fill_(1)  # the value is the observation
    for length in [8] * 12 + [3] * 12 + [11] * 12:
        worker.objective.config = worker.config.model_copy(update={"rollout_length": length})
        batch = collected(worker)
        valid, numbers = batch.rollout.valid, batch.rollout.observations[0][..., 0]
        assert batch.targets.returns.view(valid.shape)[valid].tolist() == pytest.approx(2 * numbers[valid] + 1, abs=0.3)


@pytest.mark.parametrize("recurrent", ["none", "lstm"])
@pytest.mark.parametrize("env", ["Taxi-v4", "Pendulum-v1", Nim, Relay])
def test_with_the_weights_that_acted_every_ratio_in_the_window_is_one(env, recurrent):
    worker = paced(Pace(5, 2), env, recurrent=recurrent)
    worker.weights.values.add_(torch.randn(worker.weights.values.shape, generator=torch.Generator().manual_seed(0)) / 9)
    for _ in range(20):
        batch = collected(worker)
        valid = batch.rollout.valid
        found = batch.predictions.log_probs.detach().view(valid.shape)[valid]
        np.testing.assert_allclose(found, batch.rollout.log_probs[valid], atol=1e-4)


def test_a_step_keeps_the_probability_that_it_had_when_the_weights_changed_within_its_rollout():
    worker = paced(Pace(), lambda: Anything(Discrete(2), Box(-1, 1, (1,))))
    worker.network.policy_head.weight.data.zero_()
    worker.act()
    for std in (1, 2, 3, 4):
        worker.network.distribution.parts[0].log_std.data.fill_(np.log(std))
        rollout = collected(worker).rollout
    stds = torch.tensor([1.0, 1, 2, 2, 3, 3, 4, 4])[:, None]
    expected = torch.distributions.Normal(0, stds).log_prob(torch.from_numpy(rollout.raw_actions[0][..., 0]))
    np.testing.assert_allclose(rollout.log_probs, expected, atol=1e-5)


def test_frames_stay_bytes_and_the_window_stops_widening_at_its_limit(monkeypatch):
    rollout_bytes = 4 * 9 * 64 * 64 * 3
    monkeypatch.setattr(window, "MAX_BYTES", 3.5 * rollout_bytes)
    worker = paced(Pace(50, 50), lambda: Anything(Box(0, 255, (64, 64, 3), np.uint8), Discrete(2)))
    infos = [next_gradient(worker).infos[0] for _ in range(16)]
    assert 3 * rollout_bytes < worker._sampler.policies[0].window.nbytes < window.MAX_BYTES
    assert {(info.rollouts, info.samples, info.rollout.steps) for info in infos[-4:]} == {(3, 96, 24)}
    worker.objective.config = worker.config.model_copy(update={"rollout_length": 24})
    assert [next_gradient(worker).samples for _ in range(4)][-1] == 96
    assert worker._sampler.policies[0].window.nbytes < window.MAX_BYTES
