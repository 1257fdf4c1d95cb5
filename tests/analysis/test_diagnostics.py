"""What a run says when it is not learning."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from harness import small
from toy_envs import Aim, Anything, Fixed

from ray_a3c import Config, train
from ray_a3c.analysis.diagnostics import Diagnostics
from ray_a3c.learner.status import LearnerStatus

pytestmark = pytest.mark.quick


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
