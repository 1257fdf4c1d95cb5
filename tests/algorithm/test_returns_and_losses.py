import math

import numpy as np
import pytest
import torch
from harness import PLAIN, make_worker, next_gradient, parts, small
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import FIXED_IDS

from ray_a3c import Objective
from ray_a3c.algorithm.objective import Targets
from ray_a3c.algorithm.returns import generalized_advantages, sums_so_far

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("env", FIXED_IDS)
@pytest.mark.parametrize(("ending", "target"), [("truncated", 1 + 0.99 * 10), ("terminated", 1), ("both", 1)])
def test_time_limit_bootstraps_from_the_final_observation(env, ending, target):
    spec, envs = parts(small(env, env_kwargs={"length": 1, "ending": ending}, **PLAIN))
    worker = make_worker(spec, envs)
    # The value is -50 for an episode's first observation, 0, and 10 for its final one, 1.
    worker.network.critic_encoder.forward = lambda inputs: (60 * inputs[0] - 50).expand(-1, 64) / 64
    worker.network.value_head.weight.data.fill_(1)
    metrics = next_gradient(worker).infos[0].metrics
    assert math.sqrt(metrics["value_loss"]) - 50 == pytest.approx(target, abs=1e-4)


@given(seed=st.integers(0, 1000), gamma=st.floats(0, 1), gae_lambda=st.floats(0, 1))
def test_advantages_equal_the_sum_written_out(seed, gamma, gae_lambda):
    random = np.random.default_rng(seed)
    rewards, values, next_values = random.normal(size=(3, 9, 2))
    terminated, truncated, invalid = random.random((3, 9, 2)) < 0.2
    ratios = random.random((9, 2))
    expected = np.zeros((9, 2))
    for (start, env), _ in np.ndenumerate(expected):
        for time in range(start, 9):
            if invalid[time, env]:
                break
            future = 0 if terminated[time, env] else next_values[time, env]
            error = rewards[time, env] + gamma * future - values[time, env]
            expected[start, env] += (
                (gamma * gae_lambda) ** (time - start) * ratios[start + 1 : time + 1, env].prod() * error
            )
            if terminated[time, env] or truncated[time, env]:
                break
    ends = terminated, truncated, ~invalid
    found = generalized_advantages(rewards, values, next_values, *ends, ratios, gamma, gae_lambda)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("ratio", "advantage", "slope"), [(1, 2, -2), (1.1, 2, -2.2), (1.3, 2, 0), (1.3, -2, 2.6), (0.7, -2, 0)]
)
def test_a_ratio_that_has_moved_far_enough_gets_no_gradient(ratio, advantage, slope):
    log_probability, zero = torch.tensor([math.log(ratio)], requires_grad=True), torch.zeros(1)
    targets = Targets(torch.tensor([float(advantage)]), zero, zero, torch.ones(1))
    loss = Objective(small(clip_range=0.2)).policy_loss(log_probability, targets)
    assert torch.autograd.grad(loss, log_probability)[0].item() == pytest.approx(slope)


def test_sums_so_far_go_on_from_the_last_rollout_skip_invalid_steps_and_restart():
    values, valid, restarted = np.array([[1.0, 0, 1, 1, 1], [1, 0, 1, 1, 1], [0, 0, 1, 0, 0]])[..., None]
    sums = sums_so_far(values, valid > 0, restarted > 0, 0.5, initial=np.array([4.0]))
    assert sums.ravel().tolist() == [3, 3, 2.5, 1, 1.5]
