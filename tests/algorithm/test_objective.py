"""The learning rule finds its own scale, and computing it changes no state."""

import dataclasses
import functools
import tempfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from harness import PLAIN, collected, column, make_worker, next_gradient, parts, saved, small, warmed_up
from stored_runs import Salary
from toy_envs import Aim, Anything, Fixed

from ray_a3c import Config, Objective, load_policy, train
from ray_a3c.algorithm.objective import Experience
from ray_a3c.models.statistics import Moments, Statistics

pytestmark = pytest.mark.quick


@functools.cache
def hits(**kwargs):
    with tempfile.TemporaryDirectory() as folder:
        train(Config(env=Aim, env_kwargs=kwargs, workers=0, total_steps=16_000, report_steps=2000, run_dir=folder))
        return np.mean(column(folder, "info/hits")[-3:])


@pytest.mark.parametrize(
    "kwargs",
    [
        *({name: value} for name in ("pay", "scale") for value in (1e6, 1e-6)),
        {"shift": 1000},
        *({"offset": offset, "limit": limit} for offset, limit in ((1000, False), (-1000, True))),
        *({"wild": where} for where in ("observation", "reward")),
        *({"extra": kind} for kind in ("constant", "noise")),
        *({"bounds": bounds} for bounds in ((-0.01, 0.01), (300, 500))),
    ],
    ids=str,
)
def test_the_units_of_an_env_do_not_matter(kwargs, caplog):
    plain = hits(bounds=(-1, 1)) if "bounds" in kwargs else hits()
    assert plain > 0.75  # guessing scores 0.5
    assert hits(**kwargs) > plain - 0.05
    assert not caplog.text


@pytest.mark.parametrize(
    ("ending", "gamma", "values"),
    [("terminated", 0.9, [2710, 1900, 1000]), ("terminated", 1, [3000, 2000, 1000]), ("truncated", 0.9, [10_000] * 3)],
)
def test_values_hold_the_offset_that_training_took_out(ending, gamma, values):
    train(Config(env=Salary, env_kwargs={"ending": ending}, gamma=gamma, workers=0, total_steps=30_000, run_dir="run"))
    assert [load_policy("run").value([time]) for time in range(3)] == pytest.approx(values, rel=0.05)


def test_an_offset_that_pays_for_a_longer_episode_is_kept():
    """The pay's noise has it centred, until the first pole falls."""

    def noisy():
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: np.random.normal(1000, 1))

    train(Config(env=noisy, workers=0, rollout_length=8, total_steps=20_000, run_dir="run"))
    assert any("centred_returns" in name for name in saved("run", "statistics/"))
    assert column("run", "length_mean")[-1] > 60  # random play lasts 22 steps


def test_the_policy_stays_as_it_is_until_the_first_reward():
    train(Config(env=Fixed, env_kwargs={"reward": 0.0}, workers=0, total_steps=20_000, run_dir="run"))
    assert min(column("run", "entropy")) == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("reward", "recent_share", "error", "size"),
    [(0, 0, 0.1, 0.1), (0, 0.0005, 0.1, 0.1), (0, 0.002, 0.1, 1), (1, 0, 0.1, 1), (1, 0, 0.001, 1)],
)
def test_the_critics_errors_are_not_scaled_up_while_rewards_are_rare(reward, recent_share, error, size):
    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(2), Discrete(2)), lambda _: reward)

    _, worker = warmed_up(small(env, envs_per_worker=2, rollout_length=8, gamma=0, normalize_advantages=True))
    known = Statistics(nonzero_reward_rate=Moments(1024, recent_share, 0.0))
    rollout = collected(worker).rollout
    values = np.tile([error, -error], (8, 1))
    experience = Experience(rollout, rollout.rewards, np.ones((8, 2)))
    targets = worker.objective.targets(experience, known, torch.zeros(16), values, values)
    assert targets.advantages.tolist() == pytest.approx([-size, size] * 8, rel=1e-3)


@pytest.mark.parametrize(
    ("critic_lambda", "returns"), [(None, [1, 1, 1]), (0.5, [1.3125, 1.25, 1]), (1, [1.75, 1.5, 1])]
)
def test_the_critic_has_a_lambda_of_its_own(critic_lambda, returns):
    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(2), Discrete(2)), lambda _: 1)

    settings = {"gamma": 0.5, "gae_lambda": 0, "critic_lambda": critic_lambda}
    _, worker = warmed_up(small(env, envs_per_worker=1, rollout_length=3, **settings, **PLAIN))
    targets = collected(worker).targets  # all values are 0
    assert (targets.advantages.tolist(), targets.returns.tolist()) == ([1, 1, 1], returns)


def test_steps_that_the_policy_has_turned_from_count_less_in_later_advantages_and_in_the_critics_targets():
    """Each action had a probability of a half when it was taken, and has 1/4, 1/8 and 1 now."""

    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(2), Discrete(2)), lambda _: 1)

    _, worker = warmed_up(small(env, envs_per_worker=1, rollout_length=3, gamma=0.5, gae_lambda=1, **PLAIN))
    rollout = dataclasses.replace(collected(worker).rollout, log_probs=np.log(np.full((3, 1), 0.5)))
    experience, zeros = Experience(rollout, rollout.rewards, np.ones((3, 1))), np.zeros((3, 1))
    targets = worker.objective.targets(experience, Statistics(), torch.tensor([1 / 4, 1 / 8, 1]).log(), zeros, zeros)
    assert targets.advantages.tolist() == pytest.approx([1 + 0.5 * 1.5 / 4, 1.5, 1])
    assert targets.returns.tolist() == pytest.approx([(1 + 0.5 * 1.5 / 4) / 2, 1.5 / 4, 1])


def test_a_reward_at_the_far_end_of_a_slippery_lake_is_found_and_kept():
    """Random play has 0.002. About one seed in six needs longer, so three may try."""
    runs = (train(Config(env="FrozenLake8x8-v1", workers=0, total_steps=200_000, seed=seed)) for seed in range(3))
    assert any(column(run.run_dir, "return_mean")[-1] > 0.2 for run in runs)


def test_a_stale_rollout_is_clipped_around_the_policy_that_acted():
    learner, worker = warmed_up(small(epochs=4))
    reply = learner.reply()
    worker.act()
    other = reply.weights + np.random.default_rng(0).normal(0, 0.1, reply.weights.shape).astype(np.float32)
    kls = []
    for epoch, weights in enumerate([reply.weights, other, other, reply.weights]):
        worker.load(dataclasses.replace(reply, version=2 * epoch, weights=weights))
        kls.append(worker.gradient().infos[0].metrics["approx_kl"])
    assert kls[0] == kls[3] < 1e-7 < 1e-3 < kls[1] == kls[2]


def test_computing_a_gradient_does_not_change_the_next():
    _, worker = warmed_up(Config(env="Pendulum-v1", workers=0, envs_per_worker=4, rollout_length=16, batch_size=64))
    first, second = next_gradient(worker), worker.gradient()
    np.testing.assert_array_equal(first.values, second.values)
    assert [each.infos[0].rollout.statistics[0].advantages.count for each in (first, second)] == [64, 64]


@pytest.mark.parametrize("settings", [{"recurrent": "gru"}, {"model": lambda space: torch.nn.Linear(1, 4)}])
def test_the_head_that_restores_a_values_offset_trains_no_shared_encoder(settings):
    _, worker = warmed_up(small(Salary, **settings))
    gradients = []
    worker.act()
    for weight in (0.0, 1.0):
        worker.network.elapsed_head.weight.data.fill_(weight)
        gradients.append(torch.from_numpy(worker.gradient().values))
    changed = {part.name for part in worker.weights.slices if not torch.equal(*map(part.view, gradients))}
    assert changed == {"elapsed_head.weight", "elapsed_head.bias"}


def test_each_of_the_objectives_three_terms_can_be_overridden():
    class Mine(Objective):
        def rewards(self, rollout):
            return 2 * super().rewards(rollout)

        def advantages(self, *arguments):
            return super().advantages(*arguments) + 1

        def policy_loss(self, *arguments):
            return 10 * super().policy_loss(*arguments)

    spec, envs = parts(small(gamma=0, **PLAIN))
    worker = make_worker(spec, envs)
    worker.objective = Mine(spec.config)
    metrics = next_gradient(worker).infos[0].metrics  # each step pays 1, and all values are 0
    assert (metrics["policy_loss"], metrics["value_loss"]) == (-10 * (2 + 1), 2**2)
