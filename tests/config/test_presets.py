"""What a preset gives, and what it leaves to the user."""

import functools

import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from harness import parts, small
from toy_envs import Anything

from ray_a3c import Config

pytestmark = pytest.mark.quick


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
