"""Users' spaces, masks and memory, from training through `act` to ONNX."""

import json
import math
import tempfile

import numpy as np
import pytest
import torch
from exporting import anything, assert_export_agrees
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from harness import PLAIN, collected, column, make_worker, parts, saved, small
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Anything, register_with_every_adapter

from ray_a3c import ConfigError, TrainingError, evaluate, load_policy, train
from ray_a3c.envs.spaces import space_from_json, space_to_json
from ray_a3c.models.acting import NumpyMLP
from ray_a3c.models.devices import CPU
from ray_a3c.models.parts.cores import Core
from ray_a3c.models.parts.distributions import ActionDistribution
from ray_a3c.models.statistics import Moments, Statistics

pytestmark = pytest.mark.quick

VECTOR = Box(-5, 5, (3,))
ANYTHING_IDS = register_with_every_adapter("Anything", Anything)
OBSERVATIONS = [
    Box(990, 1010, (2, 3), np.float64),
    Box(-np.inf, np.inf, ()),
    Box(-3, 3, (2,), np.int16),
    Box(0, 255, (20, 33, 3), np.uint8),
    Box(0, 255, (2, 50, 17), np.uint8),
    Box(0, 255, (16, 16), np.uint8),
    Box(0, 1, (1, 18, 18)),
    Box(0, 10, (7, 7, 3), np.uint8),
    Discrete(4, start=-2),
    MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 5]]),
    MultiBinary([2, 2]),
]
ACTIONS = [
    Discrete(3, start=-1),
    Box(np.float32([-np.inf, 0, -1]), np.float32([np.inf, np.inf, 1])),
    Box(0.1, 0.3, (2, 2), np.float64),
    Box(-2, 7, (2,), np.int32),
    Box(-1, 1, ()),
    MultiDiscrete([2, 5], start=[3, -1]),
    MultiBinary(3),
]


def nested(options):
    keys = st.sampled_from(["a", "b b", "c.d", "é"])
    return st.recursive(
        st.sampled_from(options),
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3).map(Tuple)
            | st.dictionaries(keys, inner, min_size=1, max_size=3).map(Dict)
        ),
        max_leaves=4,
    )


@settings(max_examples=6)
@given(nested(OBSERVATIONS), nested(ACTIONS), st.sampled_from(["none", "lstm", "gru"]))
def test_any_nested_spaces_train_act_and_export_alike(observation_space, action_space, recurrent):
    with tempfile.TemporaryDirectory() as run_dir:
        summary = train(anything(observation_space, action_space, recurrent=recurrent, run_dir=run_dir)).summary
        assert summary["ledger"]["applied"] == summary["ledger"]["sent"] > 0
        assert_export_agrees(run_dir, batch=[1, 7])


@pytest.mark.parametrize("env", ANYTHING_IDS[:3])
def test_every_kind_of_leaf_at_once(env):
    observation_space = Dict({str(index): space for index, space in enumerate(OBSERVATIONS)})
    settings = {"reward": 1e6, "recurrent": "lstm", "epochs": 2, "model_kwargs": {"width": 16}}
    summary = train(anything(observation_space, Tuple(ACTIONS), env, **settings)).summary
    assert summary["ledger"]["applied"] == summary["ledger"]["sent"] > 0
    if env == ANYTHING_IDS[0]:
        assert_export_agrees("run", batch=[1, 7])


@pytest.mark.parametrize("space", [VECTOR, *OBSERVATIONS[:3], OBSERVATIONS[7], OBSERVATIONS[-1]], ids=str)
@pytest.mark.parametrize("normalise", [True, False])
def test_acting_in_numpy_follows_the_network(space, normalise):
    spec, envs = parts(anything(space, Tuple(ACTIONS), normalize_observations=normalise))
    worker = make_worker(spec, envs)
    network, raw = worker.network, envs.observations[0]
    worker.weights.values.normal_(0, 0.1)
    variance = np.geomspace(1e-4, 4, raw[0].size).reshape(space.shape)  # so that some values are clipped
    network.set_statistics(Statistics({0: Moments(9, raw.mean(axis=0), variance)}))
    expected, _ = network.policy([torch.from_numpy(raw)], None, None)
    torch.testing.assert_close(NumpyMLP.through(network, len(raw), CPU)([raw]), expected, atol=1e-4, rtol=0)


@given(nested(OBSERVATIONS + ACTIONS))
def test_a_space_survives_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_actions_that_start_below_zero_are_all_used():
    env = Anything(VECTOR, Discrete(3, start=-1))
    train(small(lambda: env, envs_per_worker=1))
    assert set(env.actions) == {-1, 0, 1}


def test_key_order_changes_nothing():
    for run_dir, space in {"a": Dict(x=VECTOR, y=Discrete(3)), "b": Dict(y=Discrete(3), x=VECTOR)}.items():
        observation = {key: {"x": np.ones(3, np.float32), "y": 1}[key] for key in space.keys()}  # noqa: SIM118
        space.sample = lambda observation=observation: observation
        train(small(lambda space=space: Anything(space, Discrete(2)), run_dir=run_dir))
    np.testing.assert_equal(saved("a"), saved("b"))


@pytest.mark.parametrize("space", [Text(5), Graph(VECTOR, None), Sequence(VECTOR), OneOf([VECTOR]), Dict()])
def test_other_spaces_are_refused_by_key_path(space, tmp_path):
    with pytest.raises(ConfigError, match=rf"observation\['a'\]\[1\] is a {type(space).__name__} space"):
        train(anything(Dict(a=Tuple([VECTOR, space])), Discrete(2)))
    with pytest.raises(ConfigError, match=rf"action is a {type(space).__name__} space"):
        train(anything(VECTOR, space))
    assert not list(tmp_path.iterdir())


def test_distributions_equal_torchs_and_sample_as_they_score():
    distribution = ActionDistribution(Tuple([MultiDiscrete([2, 3]), MultiBinary(2), Box(-1, 1, (2,))]), 1.0)
    distribution.parts[2].log_std.data = torch.tensor([-1.0, 0.5])
    outputs = torch.tensor([[0.0, 1, -1, 0, 2, -1, 2, 0.3, -0.4]]).expand(20_000, -1)
    choices = distribution.sample(outputs, distribution.noise(np.random.default_rng(0), (20_000,)))
    kinds = torch.distributions
    peers = [
        (kinds.Categorical(logits=outputs[:, None, :2]), choices[0][:, :1]),
        (kinds.Categorical(logits=outputs[:, None, 2:5]), choices[0][:, 1:]),
        (kinds.Bernoulli(logits=outputs[:, 5:7]), choices[1]),
        (kinds.Normal(outputs[:, 7:], torch.tensor([-1.0, 0.5]).exp()), choices[2]),
    ]
    log_probabilities, entropies = distribution.log_prob_and_entropy(outputs, choices)
    torch.testing.assert_close(log_probabilities, sum(peer.log_prob(chosen).sum(1) for peer, chosen in peers))
    torch.testing.assert_close(entropies, sum(peer.entropy().sum(1) for peer, _ in peers))
    assert -log_probabilities.mean().item() == pytest.approx(entropies[0].item(), abs=0.03)


def test_box_actions_start_with_the_initial_std_in_halves_of_their_range():
    train(anything(VECTOR, Box(0, 20, (2,)), initial_std=0.1, lr=0))
    policy = load_policy("run")
    actions = [policy.act(np.zeros(VECTOR.shape))[0] for _ in range(500)]
    assert np.std(actions) == pytest.approx(0.1 * 10, rel=0.15)


def test_a_mask_holds_in_training_evaluation_act_and_export():
    mask = np.array([1, 0, 0, 1, 0], np.int8)
    env = Anything(VECTOR, Discrete(5), mask)
    train(small(lambda: env, envs_per_worker=1, lr=0, epochs=2))
    evaluate("run", 20, env=lambda: env)
    policy = load_policy("run")
    assert set(env.actions) == {policy.act(VECTOR.sample(), mask=mask)[0] for _ in range(50)} == {0, 3}
    assert column("run", "entropy") == pytest.approx([math.log(2)] * 4, abs=1e-3)
    assert_export_agrees("run", batch=[7], mask=[0, 0, 1, 0, 0])
    with pytest.raises(ValueError, match="allows no action"):
        policy.act(VECTOR.sample(), mask=[0] * 5)


@pytest.mark.parametrize("env", ANYTHING_IDS)
def test_masks_of_nested_actions_through_each_adapter(env):
    actions = Dict(move=MultiDiscrete([2, 3]), force=Box(-1, 1, (1,)), tool=Discrete(2))
    mask = {"move": np.array([0, 1, 1, 0, 0]), "tool": np.array([0, 1])}
    spec, envs = parts(anything(VECTOR, actions, env, mask, rollout_length=16, **PLAIN))
    rollout = collected(make_worker(spec, envs)).rollout
    _, moves, tools = (choices[rollout.valid] for choices in rollout.raw_actions)
    assert (moves == [1, 0]).all()
    assert (tools == 1).all()


@pytest.mark.parametrize(("mask", "message"), [([0, 0], "allows no action"), ([1, 1, 1], "has 3 entries")])
def test_a_wrong_mask_is_a_clear_error(mask, message):
    with pytest.raises(TrainingError, match=f"worker 0, env 0: action_mask {message}"):
        train(anything(VECTOR, Discrete(2), mask=mask))


def test_an_empty_mask_at_an_episodes_end_is_fine():
    class Ending(Anything):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"action_mask": [not result[3]] * 2}

    assert train(small(lambda: Ending(VECTOR, Discrete(2)), max_failures=0)).summary["episodes"] > 0


@pytest.mark.parametrize(("recurrent", "low", "high"), [("lstm", 0.95, 1), ("gru", 0.95, 1), ("none", 0.3, 0.7)])
def test_only_a_net_with_memory_answers_the_cue(recurrent, low, high):
    train(small("toy_envs:Cue", recurrent=recurrent, envs_per_worker=16, rollout_length=16, total_steps=30_000))
    assert low <= evaluate("run", 100, greedy=True).return_mean <= high


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_state_is_zeroed_only_for_the_env_that_ended_and_gradient_flows_through_time(kind):
    torch.manual_seed(0)
    core, features = Core(kind, 4), torch.randn(7, 2, 4, requires_grad=True)
    restarted = torch.zeros(7, 2, dtype=torch.bool)
    restarted[2, 0] = restarted[3, 0] = True
    outputs = core.unroll(features, torch.zeros(2, core.state_size), restarted)
    torch.testing.assert_close(outputs[:, 1], core.cell(features[:, 1])[0])
    torch.testing.assert_close(outputs[4:, 0], core.cell(features[4:, 0])[0])
    reach = torch.autograd.grad(outputs[-1].sum(), features)[0].abs().sum(dim=2) > 0
    assert reach.T.tolist() == [[False] * 4 + [True] * 3, [True] * 7]


@pytest.mark.parametrize("env", ANYTHING_IDS[:2])
def test_the_gradients_pass_remembers_what_acting_did(env):
    spec, envs = parts(anything(VECTOR, Box(-1, 1, (2,)), env, recurrent="lstm", **PLAIN))
    worker = make_worker(spec, envs)
    worker.network.distribution.parts[0].log_std.data.fill_(-50)  # so a choice is the policy's output itself
    rollout = [collected(worker).rollout for _ in range(2)][-1]
    inputs = worker.network.prepare([torch.from_numpy(rollout.observations[0]).flatten(0, 1)])
    encoded = worker.network.encode(inputs)
    outputs, _ = worker.network.decode(
        inputs, *encoded, *map(torch.from_numpy, (rollout.first_state, rollout.restarted))
    )
    assert rollout.first_state.any()
    torch.testing.assert_close(outputs, torch.from_numpy(rollout.raw_actions[0]).flatten(0, 1), atol=1e-7, rtol=1e-4)
