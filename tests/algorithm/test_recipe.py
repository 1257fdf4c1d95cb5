"""The default recipe finds its own scale, saves what it scored, and says when it is not learning."""

import dataclasses
import functools
import itertools
import tempfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from harness import PLAIN, column, gradient, make_worker, parts, saved, small
from toy_envs import Anything, Fixed

from ray_a3c import Config, evaluate, load_policy, resume, train
from ray_a3c.algorithm.exploration import PAID
from ray_a3c.analysis.diagnostics import Diagnostics
from ray_a3c.envs.contract import Episode
from ray_a3c.learner.learner import Learner
from ray_a3c.learner.state import REWARDED
from ray_a3c.messages import LearnerStatus, RolloutStats, WorkerId
from ray_a3c.models.moments import Moments, winsorized
from ray_a3c.models.value_units import RETURN
from ray_a3c.modes import MODES


class Aim(gym.Env):
    """Four times over, name the side that a dot is on. `hits` is the share of right answers."""

    def __init__(self, scale=1.0, shift=0.0, pay=1.0, wild="", extra="", bounds=None, offset=0.0, limit=False):
        vars(self).update(scale=scale, shift=shift, pay=pay, wild=wild, extra=extra, bounds=bounds)
        self.offset, self.limit = offset, limit
        self.observation_space = Box(-np.inf, np.inf, (2 + bool(extra),))
        self.action_space = Discrete(2) if bounds is None else Box(*bounds, (1,))

    def observe(self):
        self.dot = self.np_random.normal(size=2)
        seen = self.dot * self.scale + self.shift
        if self.wild == "observation" and self.np_random.random() < 1e-3:
            seen[0] = 1e6
        extra = {"": [], "constant": [7.3], "noise": [self.np_random.normal(0, 1000)]}[self.extra]
        return np.float32([*seen, *extra])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hits = []
        return self.observe(), {}

    def step(self, action):
        side = action == 1 if self.bounds is None else action[0] > np.mean(self.bounds)
        self.hits.append(side == (self.dot.sum() > 0))
        reward = self.pay * self.hits[-1] + self.offset
        if self.wild == "reward" and self.np_random.random() < 1e-3:
            reward = 1e6
        ended = len(self.hits) == 4
        return self.observe(), reward, ended and not self.limit, ended and self.limit, {"hits": np.mean(self.hits)}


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
    assert ("clipped" in caplog.text) == bool(caplog.text) == (kwargs == {"wild": "reward"})


class Salary(Fixed):
    """Each step pays 999 or 1,001 by chance."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.choice([999, 1001]), *rest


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
    assert any("centred_return" in name for name in saved("run", "statistics/"))
    assert column("run", "length_mean")[-1] > 60  # random play lasts 22 steps


def test_outliers_are_clipped_but_a_rare_flag_and_a_change_of_scale_are_not():
    ordinary = np.tile([[-1.0, 0.0], [1.0, 0.0]], (50, 1))
    assert winsorized(np.vstack([ordinary, [[1e6, 1]]]), None).max(axis=0).tolist() == [1 + 5 * 2, 1]
    assert winsorized(1000 * ordinary, Moments.of(ordinary)).max() == 1000


def test_the_policy_stays_as_it_is_until_the_first_reward():
    train(Config(env=Fixed, env_kwargs={"reward": 0.0}, workers=0, total_steps=20_000, run_dir="run"))
    assert column("run", "entropy")[-1] == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "steps", "correlation"),
    [
        ({}, 0, 20 / 21),
        ({}, 150_000, 1.25 / 2.25),
        ({"total_steps": 30_000}, 15_000, 1.25 / 2.25),
        ({}, 200_000, 0),
        ({"epochs": 1}, 0, 0),
        ({"recipe": 1}, 0, 0),
    ],
)
def test_box_noise_drifts_early_in_a_run_and_keeps_its_size(settings, steps, correlation):
    """A new policy's mean is about 0, so its actions are its noise. Each rollout is of two steps."""
    spaces = {"observation_space": Discrete(2), "action_space": Tuple([Discrete(2), Box(-1, 1, (8,))])}
    shape = {"envs_per_worker": 32, "rollout_length": 2, "epochs": 2, "total_steps": 10**6}
    spec, envs = parts(small(Anything, env_kwargs=spaces, **shape | settings))
    worker = make_worker(spec, envs)
    known = {PAID: Moments.of(np.zeros(1))} | ({RETURN: Moments(steps, np.zeros(()), np.ones(()))} if steps else {})
    worker.load(dataclasses.replace(Learner(spec).reply(), statistics=known))
    rollouts = [worker.collect().rollout for _ in range(100)]
    choices, pushes = (np.concatenate([rollout.raw_actions[part] for rollout in rollouts]) for part in range(2))
    assert pushes.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(pushes[1:].ravel(), pushes[:-1].ravel())[0, 1] == pytest.approx(correlation, abs=0.02)
    assert np.mean(choices[1:] == choices[:-1]) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("every", "reward", "drifts"), [(50, 1.0, True), (10, 1.0, False), (1, -1.0, True)])
def test_noise_drifts_only_while_few_steps_pay(every, reward, drifts):
    def env():
        steps = itertools.count(1)
        pushed = Anything(observation_space=Discrete(2), action_space=Box(-1, 1, (1,)))
        return gym.wrappers.TransformReward(pushed, lambda _: reward * (next(steps) % every == 0))

    spec, envs = parts(small(env, envs_per_worker=2, rollout_length=100, epochs=2, total_steps=10**6))
    learner, worker = Learner(spec), make_worker(spec, envs)
    for expected in (False, drifts):  # the first rollout finds out how often they pay
        worker.load(learner.reply())
        batch = worker.collect()
        learner.admit(batch.stats)
        pushes = batch.rollout.raw_actions[0].numpy()
        assert (np.corrcoef(pushes[1:].ravel(), pushes[:-1].ravel())[0, 1] > 0.5) == expected


@pytest.mark.parametrize(
    ("reward", "recent_share", "error", "size"),
    [(0, 0, 0.1, 0.1), (0, 0.0005, 0.1, 0.1), (0, 0.002, 0.1, 1), (1, 0, 0.1, 1), (1, 0, 0.001, 0.1)],
)
def test_the_critics_errors_are_not_scaled_up_while_rewards_are_rare(reward, recent_share, error, size):
    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(2), Discrete(2)), lambda _: reward)

    spec, envs = parts(small(env, envs_per_worker=2, rollout_length=8, gamma=0, normalize_advantages=True))
    worker = make_worker(spec, envs)
    worker.load(Learner(spec).reply())
    batch, values = worker.collect(), torch.tensor([error, -error] * 8)
    known = {REWARDED: Moments(1024, np.array(recent_share), np.zeros(()))}
    batch.set_targets(torch.zeros(16), values, known, spec.config)
    assert batch.targets.advantages.tolist() == pytest.approx([-size, size] * 8, rel=1e-3)


@pytest.mark.parametrize(
    ("critic_lambda", "returns"), [(None, [1, 1, 1]), (0.5, [1.3125, 1.25, 1]), (1, [1.75, 1.5, 1])]
)
def test_the_critic_has_a_lambda_of_its_own(critic_lambda, returns):
    def env():
        return gym.wrappers.TransformReward(Anything(Discrete(2), Discrete(2)), lambda _: 1)

    settings = {"gamma": 0.5, "gae_lambda": 0, "critic_lambda": critic_lambda}
    spec, envs = parts(small(env, envs_per_worker=1, rollout_length=3, **settings, **PLAIN))
    worker = make_worker(spec, envs)
    worker.load(Learner(spec).reply())  # all values are 0
    batch = worker.collect()
    worker.gradient(batch, 0)
    assert (batch.targets.advantages.tolist(), batch.targets.returns.tolist()) == ([1, 1, 1], returns)


def test_a_gae_lambda_that_is_given_holds_for_the_critic_too():
    assert parts(small("Pendulum-v1"))[0].config.critic_lambda is not None
    assert parts(small("Pendulum-v1", gae_lambda=1))[0].config.critic_lambda is None


@pytest.mark.parametrize(
    ("actions", "settings", "std", "bonus"),
    [
        (Box(-1, 1, (1,)), {}, 0.5, 0.005),
        (Box(-1, 1, (4,)), {}, 0.5, 0.005),
        (Tuple([Box(-1, 1, (2,)), Discrete(9), Box(-1, 1, (3,))]), {}, 0.4, 0.0032),
        (Box(-1, 1, (4, 5)), {}, 0.25, 0.00125),
        (Box(-1, 1, (20,)), {"entropy_coef": 0.005}, 0.25, 0.005),
        (Box(-1, 1, (20,)), {"initial_std": 0.5}, 0.5, 0.00125),
    ],
)
def test_many_box_actions_get_less_noise_from_the_preset_but_all_that_is_given(actions, settings, std, bonus):
    config = parts(Config(env=functools.partial(Anything, Discrete(2), actions), workers=0, **settings))[0].config
    assert (config.initial_std, config.entropy_coef) == pytest.approx((std, bonus))


@pytest.mark.parametrize("gradients", [1, 4])
def test_the_learning_rate_falls_while_the_kl_is_above_its_target_and_never_rises_above_lr(gradients):
    spec, _ = parts(small(lr=1, target_kl=0.01, gradients_per_update=gradients))
    learner, sequence = Learner(spec), itertools.count(1)

    def lr_after(batches, kl, last_epoch=True):
        for _ in range(batches * gradients):
            learner.admit(gradient(learner, 0, next(sequence), metrics={"approx_kl": kl}, last_epoch=last_epoch))
        return learner.lr

    assert lr_after(20, 0.001) == lr_after(20, 0.01) == lr_after(20, 1.0, last_epoch=False) == 1
    assert lr_after(20, 0.04) == pytest.approx(1 / 4)  # 4 to the power of -0.05, 20 times
    assert Learner(spec, learner.checkpoint()).lr == learner.lr
    assert lr_after(20, 0.005) == pytest.approx(1 / 2)
    assert lr_after(20, 1.0) == pytest.approx(1 / 10)
    learner.change({"target_kl": None})
    assert learner.lr == 1


@pytest.mark.parametrize("mode", MODES)
def test_target_kl_lowers_a_learning_rate_that_is_too_high(mode):
    run = train(small("Pendulum-v1", mode=mode, epochs=4, lr=0.01, target_kl=1e-6, total_steps=1000))
    assert column(run.run_dir, "lr")[-1] == pytest.approx(0.001)


def test_a_reward_at_the_far_end_of_a_slippery_lake_is_found_and_kept():
    """Random play has 0.002. About one seed in six needs longer, so three may try."""
    runs = (train(Config(env="FrozenLake8x8-v1", workers=0, total_steps=200_000, seed=seed)) for seed in range(3))
    assert any(column(run.run_dir, "return_mean")[-1] > 0.2 for run in runs)


def test_episodes_of_one_length_are_staggered_and_the_cut_ones_are_not_scored():
    train(small(env_kwargs={"length": 40}, envs_per_worker=8, total_steps=8 * 40 * 4))
    ends = column("run", "env_steps", "episodes.csv")
    assert set(column("run", "length", "episodes.csv")) == set(column("run", "return", "episodes.csv")) == {40}
    assert (len(set(ends[:8])), len(set(ends[-8:])) >= 6) == (1, True)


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


class Lottery(Anything):
    """Nothing that is seen or done has any effect on the reward."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.normal(), *rest


class Fading(Aim):
    """After 400 steps it pays nothing."""

    age = 0

    def step(self, action):
        self.age += 1
        self.pay = float(self.age < 400)
        return super().step(action)


@pytest.mark.parametrize(
    ("settings", "finding"),
    [
        ({"env": Fixed, "env_kwargs": {"length": 10**9}}, "no episode has ended"),
        ({"env": Fixed, "env_kwargs": {"reward": 0.0}}, "every episode has returned 0"),
        ({"env": "CartPole-v1", "lr": 1}, "each update replaces the policy"),
        ({"env": "CartPole-v1", "lr": 1, "muon_weight_decay": 0.4}, "entropy has collapsed"),
        ({"env": lambda: Lottery(Box(-1, 1, (2,)), Discrete(2)), "gamma": 0}, "the critic explains nothing"),
        ({"env": "Pendulum-v1", "initial_std": 100, "lr": 0}, "stuck at their bounds"),
        ({"env": Fading}, "the return has fallen"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_run_that_is_not_learning_says_why_once(settings, finding, caplog):
    train(Config(**settings, workers=0, total_steps=16_000, report_steps=1000))
    assert caplog.text.count(finding) == 1


@pytest.mark.parametrize(("workers", "noise_scale", "count"), [(1024, 3000, 1), (1024, 5000, 0), (256, 10, 0)])
def test_a_batch_that_has_outgrown_the_noise_scale_is_named(workers, noise_scale, count):
    sizes = {"batch_size": 1024, "envs_per_worker": 1, "rollout_length": 16, "gradients_per_update": workers // 4}
    reports = [{"env_steps": 1, "episodes": 0, "approx_kl": 0, "gradient_noise_scale": noise_scale}] * 30
    said = list(
        Diagnostics(Discrete(2), 1, True).check(LearnerStatus(reports=reports), small(workers=workers, **sizes))
    )
    assert ["4,096 samples" in advice and "More workers" in advice for advice in said] == [True] * count


def test_the_saved_policy_has_the_level_of_stop_return_and_a_healthy_run_says_nothing(caplog):
    result = train(Config(env="CartPole-v1", workers=0, stop_return=475))
    assert evaluate(result.run_dir).return_mean > 450
    assert not caplog.text
    assert 0 < column(result.run_dir, "approx_kl")[0] < 0.1


@pytest.mark.parametrize(
    ("settings", "updates", "moves"),
    [({}, 2, True), ({}, 1, False), ({"epochs": 2}, 2, False), ({"recipe": 2}, 2, False)],
)
def test_the_clip_moves_only_if_other_workers_have_overtaken_the_rollout(settings, updates, moves):
    spec, envs = parts(small(**{"epochs": 4} | settings))
    worker, reply = make_worker(spec, envs), Learner(spec).reply()
    worker.load(reply)
    batch = worker.collect()
    worker.gradient(batch, 0)
    kls = []
    for epoch in range(1, spec.config.epochs):
        weights = reply.weights + np.random.default_rng(epoch).normal(0, 0.1, reply.weights.shape).astype(np.float32)
        worker.load(dataclasses.replace(reply, version=updates * epoch, weights=weights))
        kls.append(worker.gradient(batch, epoch).infos[0].metrics["approx_kl"])
    assert (kls[0] == 0) == moves
    assert all(kl > 0 for kl in kls[1:])


@pytest.mark.parametrize(("first", "second"), [(2, 3), (3, 2)])
def test_a_critic_keeps_its_layers_under_another_recipe(first, second):
    train(small(workers=0, recipe=first, total_steps=500, run_dir="first"))
    train(small(workers=0, recipe=second, total_steps=500, run_dir="second", warm_start="first"))
    resume("second", total_steps=1000)
    assert ("critic_encoder.activations.0.0.weight" in saved("second")) == (first == 3)
    assert np.isfinite(load_policy("second").value([0]))
