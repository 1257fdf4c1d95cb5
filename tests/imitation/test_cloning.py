"""Starting from demonstrations."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from harness import column, parts, saved, small
from minari.data_collector import EpisodeBuffer
from toy_envs import Anything, Cue, Dot, Fixed

from ray_a3c import Config, ConfigError, Trainer, evaluate, load_policy, resume, train
from ray_a3c.algorithm.optimizers import Optimizer
from ray_a3c.config.presets import with_preset
from ray_a3c.models.devices import CPU
from ray_a3c.models.flat import FlatWeights
from ray_a3c.models.network import Network

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
DATASET = "teacher-v0"


@pytest.fixture(autouse=True)
def _own_store(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


def record(env, teacher, episodes, change=lambda fields: None):
    """`teacher` takes the observation, and may look into the env."""
    buffers = []
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        observations, infos, steps = [observation], [info], []
        while not steps or not any(steps[-1][2:]):
            action = teacher(observation)
            observation, *outcome, info = env.step(action)
            observations.append(observation)
            infos.append(info)
            steps.append((action, *outcome))
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        fields = {
            "observations": stacked(env.observation_space, observations),
            "actions": stacked(env.action_space, actions),
            "rewards": rewards,
            "infos": {key: np.array([each[key] for each in infos]) for key in info},
        }
        change(fields)
        buffers.append(EpisodeBuffer(**fields, terminations=terminations, truncations=truncations))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(DATASET, buffers, **spaces, jpeg_encoding=False)


def stacked(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def cloned(env, **settings):
    """The policy before any training."""
    Trainer(small(env, **{"demonstrations": DATASET, **settings})).close()
    return load_policy("run", seed=0)


def balance(observation):
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def test_a_clone_of_a_good_cartpole_policy_starts_at_its_teachers_return_and_stays():
    record(gym.make("CartPole-v1"), balance, 10)
    assert {episode.rewards.sum() for episode in minari.load_dataset(DATASET)} == {500}
    train(Config(env="CartPole-v1", demonstrations=DATASET, workers=0, total_steps=100_000, run_dir="run"))
    assert min(column("run", "return_mean")) >= 450
    assert evaluate("run", 3).return_mean == 500


@pytest.mark.parametrize(("teacher", "learns"), [(balance, False), (lambda observation: 0, True)])
def test_a_clone_follows_advantages_only_once_its_actions_have_made_a_difference(teacher, learns):
    record(gym.make("CartPole-v1"), teacher, 3)
    train(Config(env="CartPole-v1", demonstrations=DATASET, workers=0, total_steps=4000, run_dir="run"))
    assert any(column("run", "policy_loss")) == learns


def test_a_clone_has_an_entropy_bonus_only_if_one_is_given():
    config = Config(env="CartPole-v1", demonstrations=DATASET)
    assert with_preset(config, "classic").entropy_coef == 0
    assert with_preset(config.replace(entropy_coef=0.01), "classic").entropy_coef == 0.01


@pytest.mark.parametrize(
    ("ending", "settings", "values"),
    [
        ("terminated", {}, [1750, 1500, 1000]),
        ("truncated", {}, [2000, 2000, 2000]),
        ("terminated", {"clip_rewards": True, "normalize_rewards": False}, [1.75, 1.5, 1]),
    ],
)
def test_the_critic_gives_the_discounted_returns_and_looks_past_a_time_limit(ending, settings, values):
    record(Fixed(reward=1000.0, ending=ending), lambda _: 1, 2)
    policy = cloned(Fixed, gamma=0.5, **settings)
    assert [policy.value([float(time)]) for time in range(3)] == pytest.approx(values, rel=0.02)
    assert 0.98 < policy.probabilities([0.0])[1] < 0.999


def test_a_recurrent_clone_remembers():
    env = Cue()
    record(env, lambda _: env.cue, 20)
    cloned(Cue, recurrent="gru", model_kwargs={"width": 16})
    assert evaluate("run", 20, greedy=True).return_mean == 1


def test_a_convolutional_clone_sees():
    env = Dot()
    record(env, lambda _: env.quarter, 150)
    cloned(Dot)
    assert evaluate("run", 20, greedy=True).return_mean >= 0.9


def test_nested_actions_come_back_in_the_envs_units_with_a_std_that_is_the_teachers_within_limits():
    observed = Dict({"x": Box(-1, 1, (1,)), "noise": Discrete(2)})
    actions = Tuple([Box(10, 30, (4,)), Discrete(3, start=-1), MultiBinary(2), MultiDiscrete([2, 3])])
    random = np.random.default_rng(0)

    def teacher(observation):
        x = observation["x"][0]
        box = [20 + 5 * x, random.normal(20, 2), random.uniform(10, 30), random.normal(30, 2)]
        return np.clip(box, 10, 30).astype(np.float32), -1 if x < 0 else 1, np.int8([x < 0, 1]), np.array([1, 2])

    env = partial(Anything, observed, actions)
    record(env(), teacher, 200)
    policy = cloned(env, initial_std=0.4)
    (box, discrete, binary, several), _ = policy.act({"x": [-0.6], "noise": 0}, greedy=True)
    assert box[[0, 1, 3]] == pytest.approx([17, 20, 30], abs=0.5)
    assert (discrete, binary.tolist(), several.tolist()) == (-1, [1, 1], [1, 2])
    stds = np.exp(saved("run")["distribution.parts.0.log_std"])
    assert stds == pytest.approx([0.1, 0.2, 0.4, 0.2], rel=0.2)


class Gates(Fixed):
    """The observation says nothing of which two of the three gates are open."""

    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        return observation, self.draw()

    def step(self, action):
        return *super().step(action)[:4], self.draw()

    def draw(self):
        self.mask = np.arange(3) != self.np_random.integers(3)
        return {"action_mask": self.mask}


def test_a_masked_clone_learns_the_teachers_order_of_preference():
    env = Gates()
    record(env, lambda _: env.mask.argmax(), 20)
    policy = cloned(Gates)
    assert policy.probabilities([0.0], mask=[1, 1, 0])[0] > 0.95  # with the masks ignored, it would be 2/3
    assert policy.probabilities([0.0], mask=[0, 1, 1])[1] > 0.95


def test_a_folder_serves_as_well_and_a_resume_needs_no_dataset():
    record(Fixed(), lambda _: 1, 1)
    shutil.move(f"store/{DATASET}", "my data")
    train(small(demonstrations="my data"))
    shutil.rmtree("my data")
    assert resume("run", total_steps=640).summary["env_steps"] == 640


def test_the_critic_of_a_clone_learns_at_the_full_rate_while_the_policys_rate_rises():
    config = small(demonstrations=DATASET, optimizer="sgd", max_grad_norm=None)
    weights = FlatWeights(Network.build(parts(config.replace(demonstrations=None))[0].network), CPU)
    optimizer = Optimizer(config, weights.slices, weights.values.zero_())
    for _ in range(3):
        optimizer.step(-torch.ones_like(weights.values), np.ones(len(weights.slices), bool), lr=1.0)
    moved = {each.name.split(".")[0]: each.view(weights.values).mean().item() for each in weights.slices}
    critic = {"critic_encoder": 3, "value_head": 3, "elapsed_head": 3}
    assert moved == pytest.approx({"encoder": 0.006, "policy_head": 0.006, **critic})


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, {"demonstrations": "other-v0"}, "neither a Minari dataset's folder nor the id"),
        (None, {"warm_start": "other"}, "Leave one out"),
        (None, {"env": Fixed}, r"action space is now Discrete\(2\), but was Discrete\(3\)"),
        (lambda fields: fields["actions"].fill(3), {}, "episode 0 .* action is outside its space at step 0"),
        (lambda fields: fields["observations"][1:].fill(np.nan), {}, "not finite.* at step 1"),
        (lambda fields: fields.update(rewards=[0, np.inf, 0]), {}, "a reward is not finite"),
        (lambda fields: fields.update(infos={"action_mask": np.ones((3, 3))}), {}, "mask for each observation"),
        (lambda fields: fields.update(infos={"action_mask": np.int8([[0, 0, 1]] * 4)}), {}, "mask of step 0 forbids"),
    ],
)
def test_bad_demonstrations_are_refused_and_leave_no_run(change, settings, message):
    env = Gates()
    record(env, lambda _: env.mask.argmax(), 1, change or (lambda fields: None))
    with pytest.raises(ConfigError, match=message):
        train(small(**{"env": Gates, "demonstrations": DATASET, **settings}))
    assert not Path("run").exists()


def test_a_damaged_dataset_is_named():
    record(Fixed(), lambda _: 1, 1)
    next(Path("store").rglob("*.hdf5")).write_bytes(b"cut")
    with pytest.raises(ConfigError, match="Minari cannot read 'teacher-v0'"):
        train(small(demonstrations=DATASET))
