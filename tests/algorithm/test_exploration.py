"""Correlated action noise."""

import dataclasses
import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from harness import collected, make_worker, parts, small, warmed_up
from toy_envs import Anything

from ray_a3c.learner.learner import Learner
from ray_a3c.models.statistics import Moments, Statistics

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("settings", "steps", "correlation"),
    [
        ({}, 0, 20 / 21),
        ({}, 150_000, 1.25 / 2.25),
        ({"total_steps": 160_000}, 150_000, 1.25 / 2.25),
        ({}, 200_000, 0),
        ({"epochs": 1}, 0, 0),
        ({"normalize_rewards": False}, 0, 0),
    ],
)
def test_box_noise_is_correlated_early_in_a_run_and_keeps_its_size(settings, steps, correlation):
    """A new policy's mean is about 0, so its actions are its noise. Each rollout is of two steps."""
    spaces = {"observation_space": Discrete(2), "action_space": Tuple([Discrete(2), Box(-1, 1, (8,))])}
    shape = {"envs_per_worker": 32, "rollout_length": 2, "epochs": 2, "normalize_observations": False}
    spec, envs = parts(small(Anything, env_kwargs=spaces, **shape | settings))
    worker = make_worker(spec, envs)
    returns = Moments(max(steps, 1), 0.0, 1.0)
    known = (Statistics(returns=returns, informative_reward_rate=Moments.of(np.zeros(1))),)
    reply = dataclasses.replace(Learner(spec).reply(), statistics=known)
    rollouts = [worker.load(reply) or collected(worker).rollout for _ in range(100 * spec.config.epochs)]
    rollouts = rollouts[:: spec.config.epochs]
    choices, pushes = (np.concatenate([rollout.raw_actions[part] for rollout in rollouts]) for part in range(2))
    assert pushes.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(pushes[1:].ravel(), pushes[:-1].ravel())[0, 1] == pytest.approx(correlation, abs=0.02)
    assert np.mean(choices[1:] == choices[:-1]) == pytest.approx(0.5, abs=0.03)


PAY = {
    "rare": (lambda step, push: step % 50 == 0, True),
    "rare, with a cost of effort": (lambda step, push: 100 * (step % 50 == 0) - 0.1 * push**2, True),
    "frequent": (lambda step, push: step % 10 == 0, False),
    "dense": (lambda step, push: np.sin(step), False),
    "for a direction": (lambda step, push: push, False),
}


@pytest.mark.parametrize("shift", [0, 1000, -1000])
@pytest.mark.parametrize("kind", PAY)
def test_noise_is_correlated_only_while_rewards_are_sparse_whatever_is_added_to_them(kind, shift):
    pay, drifts = PAY[kind]
    steps = itertools.count(1)

    class Pushed(Anything):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, shift + float(pay(next(steps), float(action[0]))), *rest

    spaces = {"observation_space": Discrete(2), "action_space": Box(-1, 1, (1,))}
    _, worker = warmed_up(small(Pushed, env_kwargs=spaces, envs_per_worker=2, rollout_length=100, epochs=2))
    pushes = collected(worker).rollout.raw_actions[0]
    assert (np.corrcoef(pushes[1:].ravel(), pushes[:-1].ravel())[0, 1] > 0.5) == drifts
