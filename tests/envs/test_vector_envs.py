"""The user's vectorised simulator, given directly."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from unruly_envs import Scripted, Walk, open_batch, quick

from ray_a3c import ConfigError, evaluate, make_env, train

pytestmark = pytest.mark.quick


class Picky(Walk):
    def look(self):
        observation, info = super().look()
        self.mask = info["action_mask"]
        return observation, info

    def step(self, action):
        assert self.mask[action["gear"]]
        return super().step(action)


def test_a_simulator_of_a_fixed_size_is_built_once_and_keeps_its_size():
    built = []

    def simulator():
        built.append(SyncVectorEnv([Scripted] * 5))
        return built[-1]

    envs = open_batch(simulator, 64, probe=open_batch(simulator, 1))
    assert (len(built), envs.spec.count) == (1, 5)
    assert envs.step([np.zeros(5, int)]).rewards.tolist() == [1] * 5


@pytest.mark.parametrize(("kwargs", "count"), [({}, 3), ({"num_envs": 2}, 2)])
def test_a_callable_is_passed_num_envs_unless_the_user_gives_it(kwargs, count):
    assert open_batch(lambda num_envs: SyncVectorEnv([Scripted] * num_envs), env_kwargs=kwargs).spec.count == count


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_evaluates_as_its_single_form_and_no_row_breaks_its_mask(mode):
    def simulator():
        return SyncVectorEnv([Picky] * 2, autoreset_mode=mode)

    train(quick(simulator))
    assert evaluate("run", 6, env=simulator) == evaluate("run", 6, env=Picky)


def test_an_id_that_has_only_a_vector_form_makes_one_env():
    gym.register("OnlyVector-v0", vector_entry_point=lambda num_envs: SyncVectorEnv([Scripted] * num_envs))
    env = make_env(train(quick("OnlyVector-v0")).run_dir)
    env.reset(seed=0)
    env.get_wrapper_attr("set_level")(4)
    assert [env.step(0)[:3] for _ in range(3)] == [([1], 4, False), ([2], 4, False), ([3], 4, True)]


def test_a_call_reaches_envs_in_other_processes():
    envs = open_batch(lambda: AsyncVectorEnv([Scripted], context="fork"), calls={"set_level": (3,)})
    assert envs.step([np.zeros(1, int)]).rewards.tolist() == [3]
    envs.close()


def test_a_wrapper_for_one_env_is_refused_on_a_vector_env():
    with pytest.raises(ConfigError, match=r"gymnasium\.wrappers\.vector"):
        open_batch(lambda: SyncVectorEnv([Scripted]), wrappers=[gym.wrappers.FlattenObservation])


def test_a_stable_baselines_vec_env_keeps_time_limits_masks_infos_and_calls():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

    def single():
        return gym.wrappers.TimeLimit(Scripted(info={"action_mask": [1, 0, 1], "score": 7}), 2)

    def simulator():
        return vec_env.DummyVecEnv([single] * 2)

    envs = open_batch(simulator, calls={"set_level": (3,)})
    step = [envs.step([np.zeros(2, int)]) for _ in range(2)][-1]
    assert (step.truncated.all(), step.terminated.any()) == (True, False)
    assert (step.finals[1][0].item(), envs.observations[0][1].item()) == (2, 0)
    assert (step.episodes[0].return_, step.episodes[0].info) == (6, {"score": 7})
    assert envs.masks.tolist() == [[True, False, True]] * 2
    with pytest.raises(ConfigError, match="VecNormalize"):
        open_batch(lambda: vec_env.VecNormalize(simulator()))
    train(quick(simulator))
    assert evaluate("run", 2, env=simulator).returns == [2, 2]


def test_envpool_trains_and_evaluates_with_the_runs_seeds():
    envpool = pytest.importorskip("envpool")
    pool = partial(envpool.make_gymnasium, "CartPole-v1")
    assert train(quick(pool, env_kwargs={"max_episode_steps": 4})).summary["return_mean"] == 4
    long = partial(evaluate, "run", 4, env=pool, env_kwargs={"max_episode_steps": 500}, greedy=True)
    assert long(seed=1) == long(seed=1)
    assert long(seed=1).returns != long(seed=2).returns
    assert open_batch(pool).warnings == []
    with pytest.raises(ConfigError, match=r"env_context\(\).seed"):
        open_batch(lambda: pool(num_envs=2))
