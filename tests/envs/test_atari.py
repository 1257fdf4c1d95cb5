import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode
from harness import Command, column, parts, small

from ray_a3c import ConfigError, evaluate, make_env, train
from ray_a3c.envs.sources import atari
from ray_a3c.worker import worker

pytestmark = pytest.mark.quick

FRAMES = """
import sys
from ray_a3c import Config, make_env, train
for name in sys.argv[1:]:
    run = train(Config(env=name, workers=0, envs_per_worker=1, rollout_length=2, total_steps=1)).run_dir
    env = make_env(run)
    start = env.reset(seed=0)[1]["episode_frame_number"]
    print([env.step(0)[4] for _ in range(100)][-1]["episode_frame_number"] - start)
"""


def test_a_step_is_four_frames_whatever_the_id_skips():
    command = Command("ALE/Pong-v5", "PongNoFrameskip-v4", script=FRAMES).finish()
    assert command.out.split() == ["400", "400"], command.err


@pytest.mark.parametrize(("env", "stickiness"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_actions_stick_as_the_id_says(env, stickiness, monkeypatch):
    given, real = [], atari.AtariVectorEnv
    monkeypatch.setattr(atari, "AtariVectorEnv", lambda **options: given.append(options) or real(**options))
    parts(small(env, envs_per_worker=1))
    assert (given[0]["repeat_action_probability"], given[0]["num_threads"]) == (stickiness, 1)


@pytest.mark.parametrize("env", ["ALE/PongNoFrameskip-v4", "pong", "PongDeterministic-v4", "Pong-ram-v4"])
def test_a_wrong_id_names_the_right_ones(env):
    with pytest.raises(ConfigError, match="PongNoFrameskip-v4 or ALE/Pong-v5"):
        train(small(env))


class ThreeLives:
    """Stands in for the emulators: each step pays 7 and costs a life."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    single_observation_space, single_action_space = Box(0, 255, (4, 42, 42), np.uint8), Discrete(2)

    def __init__(self, options, count):
        self.frames = np.zeros((count, 4, 42, 42), np.uint8)

    def reset(self, seed):
        self.lost = np.zeros(len(self.frames), int)
        return self.frames, self.info()

    def step(self, actions):
        self.lost = (self.lost + 1) % 3
        return self.frames, np.full(len(actions), 7), self.lost == 0, self.lost < 0, self.info()

    def info(self):
        return {"lives": 3 - self.lost, "episode_frame_number": 4 * self.lost}

    def close(self):
        pass


def test_a_game_of_three_lives_is_one_episode_and_three_clipped_returns(monkeypatch):
    batches, real = [], worker.Batch
    monkeypatch.setattr(atari, "make_emulators", ThreeLives)
    monkeypatch.setattr(worker, "Batch", lambda *arguments: batches.append(arguments) or real(*arguments))
    train(small("ALE/Breakout-v5", envs_per_worker=1, rollout_length=3, total_steps=6))
    experience = batches[0][0]
    rollout = experience.rollout
    assert column("run", "return", "episodes.csv") == [21, 21]
    assert experience.rewards.ravel().tolist() == [1, 1, 1]
    assert rollout.terminated.ravel().tolist() == [True, True, True]
    assert rollout.restarted.ravel().tolist() == [False, False, True]


@pytest.mark.parametrize("wrappers", [[], ["gymnasium:Wrapper"]])
def test_a_real_game_goes_on_after_a_lost_life(wrappers):
    _, envs = parts(small("BreakoutNoFrameskip-v4", envs_per_worker=1, wrappers=wrappers))
    envs.reset()
    steps = []
    while not (steps and steps[-1].episodes):
        steps.append(envs.step([np.array([1])]))
    assert sum(step.terminated[0] for step in steps) == 5
    assert steps[-1].episodes[0].length == len(steps)


def test_a_game_that_is_cut_short_bootstraps_from_its_own_last_frames():
    _, envs = parts(small("PongNoFrameskip-v4", envs_per_worker=2, env_kwargs={"max_num_frames_per_episode": 12}))
    envs.reset()
    for _ in range(3):
        before = envs.observations[0].copy()
        step = envs.step([np.zeros(2, int)])
    assert [episode.length for episode in step.episodes] == [3, 3]
    assert not step.terminated.any()
    np.testing.assert_array_equal(step.finals[1][0][0, :3], before[1, 1:])


def test_make_env_plays_as_training_did():
    config = small("ALE/SpaceInvaders-v5", envs_per_worker=1, total_steps=1)
    alone, (_, envs) = make_env(train(config).run_dir), parts(config)
    envs._seed = lambda: np.array([7])
    envs.reset()
    observation, score, ended = alone.reset(seed=7)[0], 0, False
    random = np.random.default_rng(0)
    while not ended:
        np.testing.assert_array_equal(observation, envs.observations[0][0])
        action = random.integers(6, size=1)
        observation, reward, ended, _, _ = alone.step(action[0])
        step, score = envs.step([action]), score + reward
    assert step.episodes[0].return_ == score > 5
    with pytest.raises(ValueError, match="outside"):
        alone.step(99)


def test_a_policy_that_never_fires_is_ended_by_the_step_cap():
    from gymnasium.wrappers import TransformAction

    run_dir = train(small("BreakoutNoFrameskip-v4", envs_per_worker=1, total_steps=1)).run_dir
    result = evaluate(run_dir, 1, max_steps=300, wrappers=[lambda env: TransformAction(env, lambda _: 0, None)])
    assert (result.returns, result.lengths, result.capped) == ([0], [300], 1)
