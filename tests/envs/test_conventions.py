"""An env's conventions are verified, and not guessed."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv
from harness import saved, simulated, small
from toy_envs import Anything, Fixed
from toy_games import FirstWins, Opposites, Relay
from unruly_envs import Scripted, open_batch

from ray_a3c import Config, ConfigError, TrainingError, env_context, evaluate, train

pytestmark = pytest.mark.quick


class Serves(VectorEnv):
    """Resets within the step that ends an episode, which is of three steps that pay 1."""

    single_observation_space = single_action_space = Discrete(3)

    def __init__(self, num_envs, mode=None):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(mode)} if mode else {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(self.num_envs, int), {}

    def step(self, actions):
        self.time = (self.time + 1) % 3
        seen, ended = np.full(self.num_envs, self.time), np.full(self.num_envs, self.time == 0)
        return seen, np.ones(self.num_envs), ended, np.zeros_like(ended), {"final_obs": seen} if ended.all() else {}


@pytest.mark.parametrize("mode", [None, "NextStep"])
def test_a_vector_env_must_declare_the_autoreset_mode_that_it_has(mode):
    with pytest.raises(ConfigError, match="autoreset_mode"):
        train(small(Serves, env_kwargs={"mode": mode}))
    assert train(small(Serves, env_kwargs={"mode": "SameStep"}, run_dir="right")).summary["return_mean"] == 3


def test_a_part_that_the_space_lacks_is_refused_also_if_only_a_later_step_has_it():
    class Surprises(Scripted):
        observation_space = Dict(time=Discrete(4))

        def observe(self):
            return {"time": self.time} | ({"goal": 1} if self.time == 2 else {})

    with pytest.raises(ConfigError, match=r"observation\['goal'\] is not in the env's observation space"):
        train(small(Surprises))


PARTS = Dict(move=Discrete(2), fire=Discrete(3))


@pytest.mark.parametrize(
    ("actions", "mask", "message"),
    [
        (Discrete(3), np.arange(3), "may list the indexes"),
        (PARTS, np.array([1, 0, 1, 1, 0]), "does not name the parts"),
        (PARTS, ([1, 0], [1, 1, 0]), "does not name the parts"),
        (MultiDiscrete([2, 2]), np.array([[1, 0], [0, 1]]), "joint mask"),
        (MultiDiscrete([2, 3]), np.ones((2, 3)), "joint mask"),
        (MultiDiscrete([4, 4]), np.ones((4, 2)), "no row for each variable"),
        (MultiDiscrete([2, 3]), ([1, 1, 0], [1, 1]), r"lengths \[3, 2\]"),
        (Dict(aim=MultiDiscrete([2, 2])), {"aim": np.ones((2, 2))}, "joint mask"),
    ],
)
def test_a_mask_whose_order_or_shape_is_ambiguous_is_refused(actions, mask, message):
    with pytest.raises(ConfigError, match=f"action_mask is ambiguous: .*{message}"):
        open_batch(partial(Anything, Discrete(2), actions, mask))


@pytest.mark.parametrize(
    ("actions", "mask", "flat"),
    [
        (PARTS, {"move": [1, 0], "fire": [1, 1, 0]}, [1, 1, 0, 1, 0]),
        (Tuple([Discrete(2), Discrete(3)]), np.array([1, 0, 1, 1, 0]), [1, 0, 1, 1, 0]),
        (MultiDiscrete([2, 2]), (np.array([1, 0]), np.array([0, 1])), [1, 0, 0, 1]),
        (MultiDiscrete([3, 3]), np.array([[1, 0, 0], [0, 1, 1]]), [1, 0, 0, 0, 1, 1]),
    ],
)
def test_a_mask_that_has_one_meaning_is_applied(actions, mask, flat):
    assert open_batch(partial(Anything, Discrete(2), actions, mask), 1).masks.tolist() == [flat]


@pytest.mark.parametrize("masks", [MultiBinary(5), Dict(a=MultiBinary(2), b=MultiBinary(3))])
def test_a_mask_in_the_observation_must_name_the_parts_of_the_actions_too(masks):
    with pytest.raises(ConfigError, match="action_mask is ambiguous"):
        open_batch(partial(Anything, Dict(action_mask=masks), PARTS))


def test_a_vector_env_with_nested_masks_evaluates():
    def simulator():
        mask = {"move": np.array([0, 1]), "fire": np.array([1, 0, 0])}
        return gym.vector.SyncVectorEnv([partial(Anything, Discrete(2), PARTS, mask)])

    train(small(simulator))
    masks = []
    evaluate("run", 1, env=simulator, policy=lambda _, mask: masks.append(mask.tolist()) or {"move": 1, "fire": 0})
    assert masks == [[1, 0, 0, 0, 1]] * 5


@pytest.mark.parametrize("name", ["valid_action_mask", "legal_actions"])
def test_a_mask_method_under_another_name_is_refused(name):
    with pytest.raises(ConfigError, match=f"the env's {name} looks like an action mask"):
        open_batch(type("Board", (Fixed,), {name: lambda self: [1, 0]}))


class MoversMask(FirstWins):
    def action_masks(self):
        return np.arange(2) == "ab".index(self.agent_selection)

    def move(self, agent, action):
        assert action == "ab".index(agent)
        super().move(agent, action)


class MasksByAgent(Opposites):
    def action_masks(self):
        return {"a": [1, 0], "b": [0, 1]}

    def pay(self, actions):
        assert actions == {"a": 0, "b": 1}
        return super().pay(actions)


class MaskOfAgent(MasksByAgent):
    def action_masks(self, agent):
        return super().action_masks()[agent]


@pytest.mark.parametrize("env", [MoversMask, MasksByAgent, MaskOfAgent])
def test_several_agents_get_their_masks_from_a_method(env):
    assert train(small(env, max_failures=0)).summary["episodes"] > 50
    assert len(evaluate("run", 20).returns) == 20


def test_one_mask_for_agents_that_move_at_once_is_refused():
    with pytest.raises(ConfigError, match=r"action_masks\(\) does not say whose"):
        train(small(type("Unclear", (Opposites,), {"action_masks": lambda self: [1, 0]})))


def test_a_reward_for_an_agent_that_has_left_is_refused():
    class Prize(Relay):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, rewards | {"a": 10}, *rest

    with pytest.raises(ConfigError, match="agent 'a' is paid while it is not in the game"):
        train(small(Prize))


@pytest.mark.parametrize("shape", [{}, {"workers": 2, "envs_per_worker": 1}])
def test_envs_of_one_run_with_other_action_bounds_are_refused(shape):
    with pytest.raises(ConfigError, match="envs differ"):
        simulated(small(lambda: Anything(Discrete(2), Box(0, 1 + env_context().index, (1,))), **shape))


def test_an_env_that_samples_its_spaces_repeats_with_the_seed():
    class Pennies(Fixed):
        def __init__(self):
            super().__init__()
            self.action_space = Discrete(2)

        def step(self, action):
            self.reward = float(action == self.action_space.sample())
            return super().step(action)

    for run_dir in "ab":
        train(small(lambda: gym.wrappers.TransformAction(Pennies(), int, Discrete(2)), run_dir=run_dir))
    np.testing.assert_equal(saved("a"), saved("b"))


def risky(chance):
    class Risky(Fixed):
        def step(self, action):
            self.reward = np.nan if action and self.np_random.random() < chance else 1.0 + action
            return super().step(action)

    return Risky


@pytest.mark.parametrize("chance", [0.05, 0.01])
def test_a_steady_rate_of_faults_ends_the_run(chance):
    with pytest.raises(TrainingError, match=r"keep failing.*reward is not finite"):
        train(small(risky(chance), total_steps=10_000))


def test_rare_faults_do_not():
    summary = train(small(risky(0.0006), envs_per_worker=1, rollout_length=500, total_steps=60_000)).summary
    assert summary["env_restarts"] > 21
    assert summary["stop_reason"] == "total_steps"


def test_the_limit_on_a_batch_follows_ulimit_and_names_no_derived_setting_as_the_cause(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (2 * 10**9, -1))
    with pytest.raises(ConfigError, match=r"1,000,000,000 samples.* half of a worker's machine, 1 GB"):
        train(Config(env="CartPole-v1", workers=0, batch_size=10**9))


@pytest.mark.parametrize("spaces", [(Discrete(2), Discrete(500_000)), (Discrete(500_000), Discrete(2))])
def test_a_batch_that_cannot_fit_is_refused_at_once(spaces, monkeypatch, tmp_path):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    with pytest.raises(ConfigError, match="the batch is too large for memory: 1,024 samples"):
        train(small(partial(Anything, *spaces), envs_per_worker=16, rollout_length=64))
    assert not list(tmp_path.iterdir())
