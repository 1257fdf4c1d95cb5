"""A user's network works as it does in plain torch, and may give its own policy outputs."""

import numpy as np
import pytest
import torch
from exporting import anything, assert_export_agrees
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from harness import saved, small
from torch import nn
from unruly_envs import BestEntity, quick

from ray_a3c import Config, ConfigError, evaluate, load_policy, train
from ray_a3c.envs.spaces import Spaces
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.network import Network
from ray_a3c.models.spec import NetworkSpec
from ray_a3c.models.statistics import Statistics

pytestmark = pytest.mark.quick

STACK = Box(0, 255, (4, 20, 24, 3), np.uint8)


def spec(observation_space, **settings):
    return NetworkSpec.of(Config(env="-", **settings), Spaces(observation_space, Discrete(2)))


class Viewing(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)
        self.table = nn.Embedding(5, 2)

    def forward(self, images):
        images /= 2
        images.view(-1)
        self.convolution.weight.view(4, -1)
        return self.convolution(images).view(len(images), -1)


def test_a_users_module_may_view_its_weights_and_edit_its_inputs():
    network = Network.build(spec(Box(0, 1, (3, 4, 4)), model=Viewing, normalize_observations=False))
    weights = FlatWeights(network, torch.device("cpu"))
    images = torch.ones(2, 4, 4, 3).permute(0, 3, 1, 2)
    network.value([images], None)
    assert (images == 1).all()
    assert [part.name for part in weights.slices if part.is_hidden_matrix] == ["encoder.module.convolution.weight"]


@pytest.mark.parametrize("channels_first", [False, True])
def test_each_colour_of_each_stacked_frame_is_a_channel(channels_first):
    frames = torch.randint(256, (2, *STACK.shape), dtype=torch.uint8)
    by_channel = frames.permute(0, 1, 4, 2, 3)
    given = by_channel if channels_first else frames
    network = Network.build(spec(Box(0, 255, given.shape[1:], np.uint8)))
    torch.testing.assert_close(network.prepare([given])[0], by_channel.flatten(1, 2) / 255)


@pytest.mark.parametrize(("space", "width"), [(Box(0, 1, (2,)), 10**7), (STACK, 10**11), (Discrete(10**13), 8)])
def test_a_model_too_large_for_memory_is_refused_at_once(space, width):
    with pytest.raises(ConfigError, match="too large for memory"):
        Network.build(spec(space, model_kwargs={"width": width}))


def test_a_network_is_float32_whatever_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert train(quick("Pendulum-v1", recurrent="gru")).summary["ledger"]["applied"] > 0
        assert evaluate("run", 1, max_steps=3).lengths == [3]
    finally:
        torch.set_default_dtype(torch.float32)


class Scorer(nn.Module):
    observation_normalization = {"entities": "rows"}  # noqa: RUF012

    def __init__(self, space):
        super().__init__()
        self.score = nn.Linear(3, 1)

    def forward(self, observation):
        return observation["action_mask"], 10 * self.score(observation["entities"])[..., 0]


def test_choosing_the_best_of_up_to_50_entities():
    train(quick(BestEntity, model=Scorer, envs_per_worker=32, rollout_length=8, total_steps=40_000))
    for least, most in [(2, 20), (50, 50)]:  # training never had more than 20
        kwargs = {"least": least, "most": most}
        assert evaluate("run", 400, greedy=True, env_kwargs=kwargs).return_mean >= 0.95


@pytest.mark.parametrize(("treatment", "expected"), [("rows", [[-1, -1], [1, 1]]), ("none", [[0, 10], [2, 30]])])
def test_a_part_may_share_one_normaliser_across_its_rows_or_skip_it(treatment, expected):
    def factory(space):
        module = nn.Flatten()
        module.observation_normalization = treatment
        return module

    network = Network.build(spec(Box(0, 99, (2, 2)), model=factory))
    rollout = np.float32([[[[0, 10], [2, 30]]]])
    network.set_statistics(network.measure([rollout], np.ones((1, 1), bool), Statistics()))
    np.testing.assert_allclose(network.prepare([torch.from_numpy(rollout[0])])[0][0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "settings", "message"),
    [
        ({"observation_normalization": {"entitys": "rows"}}, {}, r"'entitys'.*observation\['entities'\]"),
        ({"forward": lambda _, x: (x["action_mask"], x["entities"])}, {}, r"must have shape \(2, 50\)"),
        ({}, {"recurrent": "gru"}, "would remember nothing"),
    ],
)
def test_own_outputs_or_normalisers_that_do_not_fit_are_refused(attributes, settings, message):
    with pytest.raises(ConfigError, match=message):
        train(quick(BestEntity, model=type("Wrong", (Scorer,), attributes), **settings))


def test_a_users_network_gets_nested_inputs_and_loads_only_when_trusted():
    space = Dict(picture=Box(0, 255, (3, 16, 16), np.uint8), pair=Tuple([Discrete(3), Box(-1, 1, (2,))]))
    train(anything(space, Box(-1, 1, (2,)), model="toy_models:Nested", model_kwargs={"width": 6}, recurrent="gru"))
    assert saved("run")["encoder.module.rest.weight"].shape == (6, 5)
    with pytest.raises(ConfigError, match="trust_code=True"):
        load_policy("run")
    assert load_policy("run", trust_code=True).act(space.sample())[1].shape == (2 * 2 * 2 + 6,)
    assert_export_agrees("run", batch=[1, 7], model="toy_models:Nested")


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda _: nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4)), "layer '1', a BatchNorm1d"),
        (lambda _: nn.Sequential(nn.Sequential(nn.Dropout())), "layer '0.0', a Dropout"),
        (lambda _: nn.Linear(9, 4), "fails on a batch"),
        (lambda _: nn.Flatten(0), r"features of shape \(2, N\)"),
        (lambda _: None, "must return a torch module"),
        ("nature", "needs an image"),
    ],
)
def test_a_network_that_cannot_work_is_refused_at_the_start(factory, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(small(model=factory))
    assert not list(tmp_path.iterdir())


def test_a_network_with_nothing_to_train_but_heads_and_a_frozen_batch_norm_is_fine():
    summary = train(small(model=lambda _: nn.BatchNorm1d(1).eval().requires_grad_(False))).summary
    assert summary["ledger"]["applied"] == 9
    assert saved("run")["encoder.module.running_mean"] == 0
