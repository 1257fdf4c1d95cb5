import numpy as np
import pytest
from harness import PLAIN, column, parts, small
from toy_envs import FIXED_IDS, notes

from ray_a3c import train
from ray_a3c.envs.loop import LoopEnvs
from ray_a3c.envs.native import AtariEnvs, NativeEnvs
from ray_a3c.rl.learner import Learner
from ray_a3c.rl.messages import Sender
from ray_a3c.rl.worker import Worker


@pytest.mark.parametrize("env", FIXED_IDS)
def test_every_episode_of_three_steps_has_length_and_return_three(env):
    result = train(small(env))
    assert set(column("run", "length", "episodes.csv")) == set(column("run", "return", "episodes.csv")) == {3}
    assert 0 <= result.summary["env_steps"] - 3 * result.summary["episodes"] <= 4 * 2


@pytest.mark.parametrize("env", FIXED_IDS)
def test_the_step_from_final_to_first_observation_is_never_trained_on(env):
    setup, envs = parts(small(env, rollout_length=12, **PLAIN))
    worker = Worker(setup, Sender(0, 0), envs)
    rollout = worker._collector.collect(12, lambda steps: False)
    assert set(rollout.observations[0][rollout.valid].ravel()) == {0, 1, 2}
    (receipt,) = worker.work(Learner(setup).reply()).receipts
    assert receipt.samples == receipt.experience.steps == (36 if "NextStep" in env else 48)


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
    setup, envs = parts(small(env, epochs=2, **PLAIN))
    worker, reply = Worker(setup, Sender(0, 0), envs), Learner(setup).reply()
    first, second = worker.work(reply), worker.work(reply)
    assert not np.shares_memory(first.values, second.values)
    np.testing.assert_array_equal(first.values, second.values)  # the same weights and rollout; nothing piles up
    assert (first.receipts[0].experience.steps > 0, second.receipts[0].experience.steps) == (True, 0)
