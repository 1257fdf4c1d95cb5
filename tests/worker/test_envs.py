import numpy as np
import pytest
from harness import PLAIN, collected, column, make_worker, next_gradient, parts, pushes, small
from toy_envs import FIXED_IDS, Fixed, notes

from ray_a3c import Config, train
from ray_a3c.envs.adapters.loop import LoopEnvs
from ray_a3c.envs.adapters.native import AtariEnvs, NativeEnvs
from ray_a3c.learner.learner import Learner

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("env", FIXED_IDS)
def test_every_episode_of_three_steps_has_length_and_return_three(env):
    result = train(small(env))
    assert set(column("run", "length", "episodes.csv")) == set(column("run", "return", "episodes.csv")) == {3}
    assert 0 <= result.summary["env_steps"] - 3 * result.summary["episodes"] <= 4 * 2


@pytest.mark.parametrize("env", FIXED_IDS)
def test_the_step_from_final_to_first_observation_is_never_trained_on(env):
    spec, envs = parts(small(env, rollout_length=12, **PLAIN))
    worker = make_worker(spec, envs)
    rollout = collected(worker).rollout
    assert set(rollout.observations[0][rollout.valid].ravel()) == {0, 1, 2}
    (info,) = pushes(worker, Learner(spec).reply(), 1)[0].infos
    assert info.samples == info.rollout.steps == (36 if "NextStep" in env else 48)


@pytest.mark.parametrize(
    ("settings", "adapter"),
    [
        ({"env": "CartPole-v1"}, NativeEnvs),
        ({"env": "CartPole-v1", "wrappers": ["gymnasium.wrappers:FlattenObservation"]}, LoopEnvs),
        ({"env": "Acrobot-v1"}, LoopEnvs),
        ({"env": "ALE/Pong-v5", "envs_per_worker": 1}, AtariEnvs),
    ],
)
def test_the_fastest_adapter_is_chosen(settings, adapter):
    assert type(parts(small(**settings))[1]) is adapter


def test_a_native_env_keeps_the_time_limit_of_its_id():
    train(small("CartPole-v1", env_kwargs={"max_episode_steps": 4}))
    assert set(column("run", "length", "episodes.csv")) == {4}


def test_neighbouring_seeds_share_no_env_seed(tmp_path):
    for seed in range(5):
        kwargs = {"folder": tmp_path}
        train(small("toy_envs:Witness", env_kwargs=kwargs, seed=seed, envs_per_worker=16, run_dir=f"run{seed}"))
    seeds = [entry["seed"] for entry in notes(tmp_path, "seeded")]
    assert len(seeds) == len(set(seeds)) == 80


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_gradient_is_never_an_alias_of_the_next(env):
    worker = make_worker(*parts(small(env, epochs=2, **PLAIN)))
    first, second = next_gradient(worker), next_gradient(worker)
    assert not np.shares_memory(first.values, second.values)
    np.testing.assert_array_equal(first.values, second.values)  # the same weights and rollout; nothing piles up


def test_no_episode_is_cut_even_if_all_have_one_length():
    class Uninterruptible(Fixed):
        running = False

        def reset(self, **arguments):
            assert not self.running
            self.running = True
            return super().reset(**arguments)

        def step(self, action):
            result = super().step(action)
            self.running = not (result[2] or result[3])
            return result

    config = Config(env=lambda: Uninterruptible(length=200), workers=0, max_failures=0, total_steps=16 * 200 * 4)
    assert train(config).summary["episodes"] == 16 * 4
