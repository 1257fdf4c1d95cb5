"""A user's network works as it does in plain torch, and may give its own policy outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn
from unruly_envs import BestEntity, quick

from ray_a3c import Config, ConfigError, evaluate, train
from ray_a3c.envs.spaces import Spaces
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.network import Network
from ray_a3c.models.spec import NetworkSpec

STACK = Box(0, 255, (4, 20, 24, 3), np.uint8)


def spec(observation_space, saved_names=None, **settings):
    return NetworkSpec.of(Config(env="-", **settings), Spaces(observation_space, Discrete(2)), saved_names)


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


@pytest.mark.parametrize("space", [STACK, Dict(map=Box(0, 255, (20, 20), np.uint8), stack=STACK)])
@pytest.mark.parametrize("convolved", [False, True])
def test_the_saved_names_say_whether_stacked_frames_are_convolved(space, convolved):
    saved = Network.build(replace(spec(space), stacks_are_images=convolved)).state_dict()
    Network.build(spec(space, [f"weights/{name}" for name in saved])).load_state_dict(saved)
    assert any("first.weight" in name for name in saved) != convolved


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
    network.set_statistics(network.measure([rollout], np.ones((1, 1), bool), {}))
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
