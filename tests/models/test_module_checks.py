"""The user's module is judged by what it does."""

import numpy as np
import pytest
import torch
from harness import saved, small
from torch import nn

from ray_a3c import ConfigError, load_policy, train

pytestmark = pytest.mark.quick


def module(forward, **attributes):
    """A factory whose module has a `layer` of 4 units, the attributes that these functions make, and this `forward`."""

    def factory(space):
        made = type("Users", (nn.Module,), {"forward": lambda self, batch: forward(self, self.layer(batch))})()
        made.layer = nn.Linear(4, 4)
        made.register_buffer("running", torch.zeros(4))
        for name, make in attributes.items():
            setattr(made, name, make())
        return made

    return factory


def closure(space):
    projection = torch.randn(4, 4)
    return module(lambda _, x: x @ projection)(space)


@pytest.mark.parametrize(
    ("factory", "cause"),
    [
        (module(lambda self, x: nn.functional.dropout(x, 0.3, self.training)), "it is random"),
        (module(lambda self, x: nn.functional.dropout(x, 0.02, self.training)), "it is random"),
        (module(lambda self, x: x + float(np.random.normal())), "it is random"),
        (module(lambda self, x: x - x.mean(dim=0)), "the rest of the batch"),
        (module(lambda self, x: x.softmax(dim=0)), "the rest of the batch"),
        (module(lambda self, x: x - self.running.lerp_(x.detach()[0], 1e-3)), r"a buffer changes .*running"),
        (module(lambda self, x: self.parts["a"](x), parts=lambda: {"a": nn.Linear(4, 4)}), r"registered \(parts\)"),
        (module(lambda self, x: x @ self.matrix, matrix=lambda: torch.randn(4, 4)), r"registered \(matrix\)"),
        (closure, "not registered"),
        (module(lambda self, x: x, never=lambda: nn.LazyLinear(2)), "'never.weight' is lazy"),
    ],
)
def test_a_module_that_cannot_be_trained_or_saved_rightly_is_refused_with_the_cause(factory, cause, tmp_path):
    with pytest.raises(ConfigError, match=cause):
        train(small("CartPole-v1", model=factory))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "factory",
    [
        module(lambda self, x: x, unused=nn.Dropout),
        module(lambda self, x: x * self.constant, constant=lambda: torch.arange(4)),
        module(
            lambda self, x: self.norm(x[:, None])[:, 0], norm=lambda: nn.InstanceNorm1d(1, track_running_stats=True)
        ),
    ],
)
def test_a_module_that_behaves_is_accepted_whatever_its_layers(factory):
    assert train(small("CartPole-v1", model=factory)).summary["ledger"]["applied"] > 5


class Lazy(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.body = nn.LazyLinear(8)
        self.predict = nn.LazyLinear(4)

    def forward(self, observation):
        return self.body(observation).tanh()

    def auxiliary_loss(self, features, batch):
        return {"next": (self.predict(features) - batch.next_observations).square().mean()}


def test_lazy_layers_learn_and_load():
    train(small("CartPole-v1", model=Lazy))
    for name, shape in (("body", (8, 4)), ("predict", (4, 8))):
        first, last = (saved("run", which=which)[f"encoder.module.{name}.weight"] for which in (0, -1))
        assert first.shape == shape
        assert (first != last).all()
    np.testing.assert_array_equal(load_policy("run", model=Lazy).network.encoder.module.predict.weight, last)
