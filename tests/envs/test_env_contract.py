"""The env and the trainer share nothing by accident, and nothing that the env gives is cut or ignored."""

import random
from decimal import Decimal
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from unruly_envs import RETYPES, Mischief, Scripted, UnrulyEnv, UnrulyVector, Walk, in_every_form, open_batch, quick

from ray_a3c import ConfigError, TrainingError, evaluate, make_env, train
from ray_a3c.envs.checks import info_numbers
from ray_a3c.envs.isolation import global_generators

pytestmark = pytest.mark.quick

FORMS = list(in_every_form(None))
FIRST_ACTION = [np.zeros(3, np.int64)]


def transitions(envs, seed):
    """All that crosses the contract in 25 steps. Only what the contract says is reused is copied."""
    generator = np.random.default_rng(seed)
    kept = []
    for _ in range(25):
        actions = [generator.integers(3, size=3), generator.uniform(-1, 1, (3, 2)).astype(np.float32)]
        step = envs.step(actions)
        flags = [step.terminated, step.truncated, step.valid, step.restarted]
        observations = [array.copy() for array in envs.observations]
        kept.append([actions, step.rewards, flags, step.finals, step.episodes, observations, envs.masks.copy()])
    return kept


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("retype", RETYPES)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_an_env_that_reuses_overwrites_and_retypes_gives_its_well_behaved_twins_transitions(form, retype, seed):
    twin = in_every_form(Walk)[form]
    mischief = Mischief(retype)  # one for all rows, so that they also share their buffers and their info

    def unruly_vector(num_envs):
        return UnrulyVector(twin(num_envs), mischief)

    unruly = (lambda: UnrulyEnv(Walk(), mischief)) if form == "loop" else unruly_vector
    expected = transitions(open_batch(twin), seed)
    assert any(episodes for _, _, _, _, episodes, _, _ in expected)
    np.testing.assert_equal(transitions(open_batch(unruly), seed), expected)


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan, 2**70])
def test_a_value_that_the_spaces_dtype_cannot_hold_is_refused(value):
    with pytest.raises(TrainingError, match=r"observation holds .* dtype, uint8, cannot hold"):
        open_batch(partial(Scripted, observation=[value]))


@pytest.mark.parametrize("reward", [np.array([[2]]), torch.tensor([2.0], requires_grad=True), [2], Decimal(2)])
def test_a_reward_of_any_numeric_type_counts_in_training_and_evaluation(reward):
    def env():
        return Scripted(reward=reward)

    assert train(quick(env)).summary["return_mean"] == evaluate("run", 1, env=env).return_mean == 6


@pytest.mark.parametrize(
    ("name", "value"),
    [("reward", [1, 2]), ("reward", None), ("reward", "1"), ("reward", 1j), ("terminated", {"agent": False})],
)
def test_a_reward_or_flag_that_is_not_one_number_is_refused_by_name(name, value):
    with pytest.raises(TrainingError, match=f"env 0: {name} "):
        open_batch(partial(Scripted, **{name: value})).step(FIRST_ACTION)


class WithMethod(Scripted):
    def action_masks(self):
        return np.arange(3) != self.time


class InObservation(Scripted):
    observation_space = Dict(time=Discrete(4), action_mask=MultiBinary(3))

    def observe(self):
        return {"time": self.time, "action_mask": (np.arange(3) != self.time).astype(np.int8)}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [WithMethod, InObservation])
def test_a_mask_from_a_method_or_the_observation_follows_the_state(kind, form):
    envs = open_batch(in_every_form(lambda: gym.Wrapper(kind()))[form])
    for _ in range(8):
        times = envs.observations[-1].reshape(3, 1)
        np.testing.assert_array_equal(envs.masks, np.arange(3) != times)
        envs.step(FIRST_ACTION)
    assert not envs.warnings


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_under_a_key_that_is_not_read_is_refused_or_without_strict_env_gets_one_warning(form):
    env = in_every_form(partial(Scripted, info={"legal_actions": [0, 1]}))[form]
    with pytest.raises(ConfigError, match=r"info\['legal_actions'\] looks like an action mask"):
        open_batch(env)
    envs = open_batch(env, strict_env=False)
    envs.step(FIRST_ACTION)
    assert "".join(envs.warnings).count("info['legal_actions'] looks like an action mask, but is not applied") == 1


def test_a_count_of_legal_actions_is_no_mask():
    assert not open_batch(partial(Scripted, info={"legal_actions": 2, "mask": np.ones(9)})).warnings


def test_an_inner_envs_mask_does_not_fit_a_wrappers_other_actions():
    with pytest.raises(ConfigError, match=r"action_masks\(\) looks like an action mask, but is not applied"):
        open_batch(lambda: gym.wrappers.TransformAction(WithMethod(), lambda action: action, Discrete(2)))


def test_a_mask_that_stops_coming_gets_a_warning():
    class OnlyAtReset(Scripted):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_masks": [1, 0, 0]}

    envs = open_batch(OnlyAtReset)
    assert envs.masks.sum() == 3
    envs.step(FIRST_ACTION)
    assert envs.masks.all()
    assert "only at some steps" in envs.warnings[0]


@pytest.mark.parametrize(
    ("actions", "mask", "message"),
    [
        (Discrete(3), [0, -np.inf, 0], "must hold 1 or True"),
        (Dict(move=Discrete(2)), {"moves": [1, 0]}, r"action_mask\['moves'\] belongs to no"),
        (Dict(move=Discrete(2), flags=MultiBinary(2)), {"flags": [1, 0]}, r"action_mask\['flags'\] belongs to no"),
    ],
)
def test_a_mask_that_would_be_misread_is_refused(actions, mask, message):
    kind = type("Masked", (Scripted,), {"action_space": actions})
    with pytest.raises(TrainingError, match=message):
        open_batch(partial(kind, info={"action_mask": mask}))


def test_a_part_of_the_observation_that_its_space_lacks_is_refused():
    with pytest.raises(ConfigError, match=r"observation\['action_mask'\] is not in the env's observation space"):
        open_batch(type("Short", (InObservation,), {"observation_space": Dict(time=Discrete(4))}))


@pytest.mark.parametrize("form", FORMS[:2])
def test_one_env_under_several_wrappers_is_refused(form):
    inner = Scripted()
    with pytest.raises(ConfigError, match="the same Scripted object"):
        open_batch(in_every_form(lambda: gym.wrappers.TimeLimit(inner, 5))[form])


class OwnScaler(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.count = 0, 0

    def observation(self, observation):
        return observation


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (lambda: gym.Wrapper(gym.wrappers.NormalizeObservation(Scripted())), "normalize_observations"),
        (lambda: OwnScaler(Scripted()), "normalize_observations"),
        (lambda: gym.wrappers.vector.NormalizeReward(SyncVectorEnv([Scripted])), "normalize_rewards"),
        (lambda: SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Scripted())]), "normalize_rewards"),
        (lambda: AsyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Scripted())]), "normalize_rewards"),
        (lambda: AsyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(Scripted())]), "normalize_observations"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused_for_our_own_setting(env, advice):
    with pytest.raises(ConfigError, match=f"the wrapper .* use {advice}"):
        open_batch(env)


@pytest.mark.parametrize("form", FORMS[:2])
def test_process_state_passes_in_neither_direction(form):
    def state():
        return torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads(), np.geterr()["over"]

    class Meddling(Scripted):
        def __init__(self):
            super().__init__()
            torch.set_default_dtype(torch.float64)
            torch.set_num_threads(7)
            np.seterr(all="raise")

        def step(self, action):
            seen.add(state())
            return super().step(action)

    seen = set()
    before = state()
    envs = open_batch(in_every_form(Meddling)[form])
    with torch.no_grad(), np.errstate(all="ignore"):
        envs.step(FIRST_ACTION)
        assert not torch.is_grad_enabled()
    assert seen == {(True, torch.float64, 7, "raise")}
    assert state() == before


def test_seeded_global_generators_are_given_back():
    def draw():
        return random.random(), np.random.random(), torch.rand(1).item()

    with global_generators(1):
        expected = draw(), draw()
    with global_generators(1):
        first = draw()
        with global_generators(2):
            assert not set(draw()) & set(first)
        assert (first, draw()) == expected


@pytest.mark.filterwarnings("error")
def test_info_numbers_are_found_at_any_depth_under_names_that_files_can_hold():
    info = {"cost": {"late": np.float32(2)}, "\ud800": torch.tensor(1), "text": "", "huge": 10**400, "row": np.ones(2)}
    assert info_numbers(info) == {"\\ud800": 1, "cost/late": 2}
    long_names = info_numbers({"x" * 200_000 + end: 1 for end in "ab"})
    assert [len(name) for name in long_names] == [1000, 1000]


@pytest.mark.parametrize("form", FORMS)
def test_the_newest_call_reaches_every_env_and_those_that_are_rebuilt(form):
    class Fragile(Scripted):
        def step(self, action):
            assert action == 0
            return super().step(action)

    env = in_every_form(lambda: gym.Wrapper(Fragile()))[form]
    envs = open_batch(env, calls={"set_level": (2,)}, max_failures=1)
    assert envs.step(FIRST_ACTION).rewards.tolist() == [2, 2, 2]
    envs.call("set_level", 5)
    with pytest.raises(ValueError, match="no such level"):
        envs.call("set_level", -1)
    with pytest.raises(ConfigError, match="a method 'set_levle'"):
        envs.call("set_levle", 1)
    assert not envs.step([np.array([0, 1, 0])]).valid[1]
    assert envs.step(FIRST_ACTION).rewards.tolist() == [5, 5, 5]


def register_atari(name, game="breakout", max_episode_steps=None, **kwargs):
    kwargs = {"game": game, "repeat_action_probability": 0.0, **kwargs}
    gym.register(name, ale_py.AtariEnv, max_episode_steps=max_episode_steps, kwargs=kwargs)
    return name


def test_atari_leaves_the_metadata_of_other_vector_envs_alone():
    open_batch("ALE/Pong-v5", 1)
    assert VectorEnv.metadata == {}


@pytest.mark.parametrize("variant", [{}, {"mode": 0}])
def test_an_atari_id_keeps_its_step_limit(variant):
    envs = open_batch(register_atari(f"Brief{len(variant)}-v0", max_episode_steps=3, **variant), 1)
    steps = [envs.step([np.zeros(1, int)]) for _ in range(3)]
    assert [step.truncated[0] for step in steps] == [False, False, True]


def test_an_atari_variant_is_preprocessed_as_the_plain_game_and_has_its_difficulty():
    def frames(name, **variant):
        envs = open_batch(register_atari(name, **variant), 1, env_kwargs={"noop_max": 0})
        for _ in range(5):
            envs.step([np.array([2])])
        return envs.observations[0].astype(int)

    plain = frames("Plain-v0")
    assert np.abs(frames("Easy-v0", difficulty=0) - plain).max() <= 1
    assert np.abs(frames("Hard-v0", difficulty=1) - plain).max() > 20  # the paddle is shorter


def test_an_atari_id_for_ram_gives_ram():
    envs = open_batch(register_atari("Memory-v0", obs_type="ram"), 1)
    assert envs.spaces.observation == Box(0, 255, (128,), np.uint8)


@pytest.mark.parametrize(("skip", "frames"), [((2, 5), {2, 3, 4}), (3, {3})])
def test_an_atari_id_is_played_with_its_own_frame_skip(skip, frames):
    env = make_env(train(quick(register_atari(f"Skip{len(frames)}-v0", frameskip=skip), total_steps=1)).run_dir)
    env.reset(seed=0)
    assert set(np.diff([env.step(0)[4]["episode_frame_number"] for _ in range(40)])) == frames


@pytest.mark.parametrize("variant", [{}, {"mode": 0}])
def test_an_atari_id_for_colour_gives_colour(variant):
    envs = open_batch(register_atari(f"Colour{len(variant)}-v0", obs_type="rgb", **variant), 1)
    assert envs.observations[0].shape == (1, 4, 42, 42, 3)
    assert np.ptp(envs.observations[0], axis=-1).max() > 50
