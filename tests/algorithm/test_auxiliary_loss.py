"""The losses that a user's module adds."""

import pytest
import torch
from harness import PLAIN_SGD, column, saved, small
from torch import nn
from toy_envs import FIXED_IDS

from ray_a3c import ConfigError, train

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize("env", FIXED_IDS[:2])
def test_an_auxiliary_loss_sees_true_transitions_and_is_trained_and_logged(env, ending):
    seen = set()

    class Predictor(nn.Module):
        def __init__(self, space):
            super().__init__()
            self.own = nn.Parameter(torch.zeros(()))

        def forward(self, observations):
            return observations * 2

        def auxiliary_loss(self, features, batch):
            assert torch.equal(features, batch.observations * 2)
            assert set(batch.actions.tolist()) <= {0, 1}
            columns = batch.observations[:, 0], batch.next_observations[:, 0], batch.rewards, batch.ends
            seen.update(zip(*(each.tolist() for each in columns), strict=True))
            return {"slope": 3 * self.own, "constant": torch.tensor(7.0)}

    kwargs = {"ending": ending, "reward": 5.0}
    summary = train(small(env, env_kwargs=kwargs, model=Predictor, lr=0.01, **PLAIN_SGD)).summary
    assert seen == {(0, 1, 5, False), (1, 2, 5, False), (2, 3 if ending == "truncated" else 2, 5, True)}
    assert saved("run")["encoder.module.own"] == pytest.approx(-0.03 * summary["updates"])
    assert set(column("run", "loss/constant")) == {7}


@pytest.mark.parametrize(("result", "message"), [(torch.ones(()), "a dict"), ({"a": torch.ones(2)}, "one number")])
def test_an_auxiliary_loss_of_the_wrong_form_is_named(result, message):
    class Wrong(nn.Linear):
        def auxiliary_loss(self, features, batch):
            return result

    with pytest.raises(ConfigError, match=message):
        train(small(model=lambda space: Wrong(1, 2)))
