"""Evaluation is what training was, and a policy can be inspected."""

import math
import random
import shutil
from functools import partial
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import TimeLimit
from harness import small
from toy_envs import Fixed
from unruly_envs import BestEntity, Scripted, Walk, quick

from ray_a3c import ConfigError, evaluate, export, load_policy, train
from ray_a3c.cli import main
from ray_a3c.inference import episodes
from ray_a3c.inference.results import Evaluation

pytestmark = pytest.mark.quick


class Shaped(Scripted):
    def __init__(self, pay=1.0, bonus=0.0, top=255, actions=None):
        super().__init__(reward=pay + bonus)
        self.observation_space = Box(0, top, (1,), np.uint8)
        self.action_space = actions or Discrete(3)


def test_given_env_kwargs_are_laid_over_the_runs():
    train(quick(Shaped, env_kwargs={"pay": 10.0, "bonus": 1.0}))
    assert evaluate("run", 1, env_kwargs={"bonus": 2.0}).return_mean == 3 * 12
    assert evaluate("run", 1, env=partial(Shaped), env_kwargs={"bonus": 2.0}).return_mean == 3 * 12
    assert evaluate("run", 1, env=lambda: Scripted(), env_kwargs={}).return_mean == 3  # it takes neither


def test_changed_spaces_are_refused_unless_only_observation_bounds_were_varied_on_purpose(caplog):
    train(quick(Shaped))
    with pytest.raises(ConfigError, match=r"observation space is now Box\(0, 9,"):
        evaluate("run", env=partial(Shaped, top=9))
    with pytest.raises(ConfigError, match=r"action space is now Discrete\(4\), but was Discrete\(3\)"):
        evaluate("run", env_kwargs={"actions": Discrete(4)})
    assert evaluate("run", 1, env_kwargs={"top": 9}).return_mean == 3
    assert "observation space is now" in caplog.text


class Careless(Scripted):
    """Its reset seeds nothing, and it draws from every generator at hand."""

    seeds = []  # noqa: RUF012

    def __init__(self):
        self.changes = {}
        self.offset = np.random.random()

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        draws = random.random(), np.random.random(), torch.rand(1).item(), self.np_random.random()
        self.level = self.offset + sum(draws) + int(self.observation_space.sample()[0])
        return super().reset()


def test_one_seed_gives_one_result_and_the_same_episodes_to_every_policy_but_none_of_trainings():
    train(quick(Careless, envs_per_worker=8))
    trained = set(Careless.seeds)
    Careless.seeds.clear()
    first = evaluate("run", 8)
    assert not trained & set(Careless.seeds)
    assert first == evaluate("run", 8) == evaluate("run", 8, policy="random")
    assert not set(first.returns) & set(evaluate("run", 8, seed=1).returns)


def test_a_baseline_gets_the_mask_and_the_result_has_infos_and_the_checkpoints_steps():
    class Costly(Scripted):
        def step(self, action):
            observation, _, *flags, info = super().step(action)
            return observation, float(action), *flags, {**info, "cost": {"last": action}}

    env = partial(Costly, info={"action_mask": [0, 1, 1]})
    steps = train(quick(env)).summary["env_steps"]
    lowest = evaluate("run", 2, env=env, policy=lambda observation, mask: mask.argmax())
    assert (lowest.returns, lowest.infos, lowest.env_steps) == ([3, 3], {"cost/last": [1, 1]}, steps)
    assert set(evaluate("run", 30, env=env, policy="random").infos["cost/last"]) == {1, 2}


@pytest.mark.parametrize(("gaps", "margin"), [([1, 3], 12.706), ([0, 1, 2, 3, 4], 2.776 * math.sqrt(2.5 / 5))])
def test_a_difference_has_students_paired_interval(gaps, margin):
    noise = [1000.0 * episode for episode in range(len(gaps))]
    ours, theirs = (Evaluation(returns, 0, 0, [], 0) for returns in (np.add(noise, gaps).tolist(), noise))
    found = ours.difference(theirs)
    assert (found.mean, found.low, found.high) == pytest.approx((2, 2 - margin, 2 + margin), abs=1e-3)
    with pytest.raises(ConfigError, match="same seed"):
        ours.difference(Evaluation(noise, 0, 0, [], 0, seed=1))


def test_the_path_of_one_checkpoint_file_opens_that_checkpoint():
    run_dir = train(quick(Shaped)).run_dir
    kept = shutil.copy(run_dir / "checkpoints/step-000000000000.safetensors", run_dir / "checkpoints/kept.safetensors")
    assert evaluate(kept, 1).env_steps == 0
    assert load_policy(kept).value([1]) != load_policy(run_dir).value([1])
    with pytest.raises(ConfigError, match="no checkpoint file"):
        load_policy("run/checkpoints/absent.safetensors")


def test_values_are_in_the_units_of_the_rewards():
    settings = {"gamma": 0.9, "envs_per_worker": 8, "total_steps": 8000, "lr_schedule": "linear"}
    train(quick(Shaped, env_kwargs={"pay": 1000.0}, **settings))
    assert [load_policy("run").value([time]) for time in range(3)] == pytest.approx([2710, 1900, 1000], rel=0.05)


def test_acting_without_the_mask_that_training_had_is_refused():
    train(quick(partial(Scripted, info={"action_mask": [1, 0, 1]})))
    policy = load_policy("run")
    assert policy.probabilities([0], mask=[0, 0, 1]).tolist() == [0, 0, 1]
    assert policy.log_prob([0], 1, mask=[1, 0, 1]) == -math.inf
    for _ in range(2):
        with pytest.raises(ConfigError, match="trained with action masks"):
            policy.act([0])


def test_a_mask_inside_the_observation_needs_no_argument():
    policy = load_policy(train(quick(BestEntity)).run_dir)
    observation, _ = BestEntity(3, 3).reset(seed=0)
    assert np.flatnonzero(policy.probabilities(observation)).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "space",
    [Discrete(3, start=-1), MultiDiscrete([2, 2], start=[4, 0]), MultiBinary(2), Box(-1, 2, (1,), np.int64)],
    ids=str,
)
def test_log_probabilities_are_those_of_the_actions_that_the_env_gets(space):
    env = partial(Shaped, actions=space)
    policy = load_policy(train(quick(env, lr=0.02)).run_dir, seed=0)
    actions, _ = policy.act_batch(np.zeros((40_000, 1)))
    for action, count in zip(*np.unique(actions, axis=0, return_counts=True), strict=True):
        assert math.exp(policy.log_prob([0], action)) == pytest.approx(count / 40_000, abs=0.01)


def test_a_boxs_log_prob_is_a_density_in_the_envs_units_and_a_bound_has_its_tail():
    env = partial(Shaped, actions=Box(0, 20, (1,), np.float64))
    policy = load_policy(train(quick(env, lr=0, initial_std=1)).run_dir)
    normal = torch.distributions.Normal(policy.act([0], greedy=True)[0].item(), 10)
    assert policy.log_prob([0], [13]) == pytest.approx(normal.log_prob(torch.tensor(13)).item(), abs=1e-5)
    assert policy.log_prob([0], [0]) == pytest.approx(normal.cdf(torch.tensor(0)).log().item(), abs=1e-5)
    assert policy.log_prob([0], [21]) == -math.inf
    with pytest.raises(ConfigError, match="Use log_prob"):
        policy.probabilities([0])


def test_a_batch_acts_as_its_rows_do_and_onnx_gives_the_same_values_and_log_probs():
    policy = load_policy(train(quick(Walk, recurrent="gru")).run_dir)
    observations, infos = zip(*(Walk().reset(seed=seed) for seed in range(4)), strict=True)
    batch = {key: np.stack([observation[key] for observation in observations]) for key in observations[0]}
    masks = np.stack([info["action_mask"] for info in infos])
    _, states = policy.act_batch(batch, masks=masks)
    actions, next_states = policy.act_batch(batch, states, greedy=True, masks=masks)
    session = onnxruntime.InferenceSession(export("run", "policy.onnx", extra_outputs=["value", "log_prob"]))
    feed = {f"observation.{key}": array for key, array in batch.items()} | {"state": states, "action_mask": masks}
    values, log_probs = session.run(["value", "log_prob"], feed)
    for row, (observation, state, mask) in enumerate(zip(observations, states, masks, strict=True)):
        action, next_state = policy.act(observation, state, greedy=True, mask=mask)
        assert action["gear"] == actions["gear"][row]
        np.testing.assert_allclose(action["push"], actions["push"][row], atol=1e-5)
        np.testing.assert_allclose(next_state, next_states[row], atol=1e-5)
        assert values[row] == pytest.approx(policy.value(observation, state), abs=1e-4)
        assert log_probs[row] == pytest.approx(policy.log_prob(observation, action, state, mask), abs=1e-4)


def test_onnx_gives_probabilities_for_each_part_of_the_actions():
    env = partial(Shaped, actions=Dict(gear=Discrete(3), pair=Tuple([MultiBinary(2)])))
    train(quick(env))
    session = onnxruntime.InferenceSession(export("run", "policy.onnx", extra_outputs=["probabilities"]))
    gears, pairs = session.run(["probabilities.gear", "probabilities.pair.0"], {"observation": np.uint8([[1]])})
    expected = load_policy("run").probabilities([1])
    np.testing.assert_allclose([*gears[0], *pairs[0]], [*expected["gear"], *expected["pair"][0]], atol=1e-6)


def test_load_policy_imports_nothing_that_a_folder_names():
    train(small())
    Path("trap.py").write_text("open('sprung', 'w')")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("toy_envs:", "trap:").replace("wrappers: []", "wrappers: [trap:w]"))
    assert load_policy("run").act([0.0])[0] in (0, 1)
    config.write_text(config.read_text().replace("model: auto", "model: trap:net"))
    with pytest.raises(ConfigError, match="trap:net"):
        load_policy("run")
    assert not Path("sprung").exists()


def test_evaluation_does_not_favour_short_episodes():
    class Alternating(Fixed):
        def reset(self, **kwargs):
            self.length = 100 if self.length == 1 else 1
            return super().reset(**kwargs)

    train(small())
    result = evaluate("run", 4, env=Alternating)
    assert (result.returns, result.return_mean, result.capped) == ([1, 100, 1, 100], 50.5, 0)


def test_an_env_that_never_ends_is_capped_and_the_result_says_so():
    assert train(small(env_kwargs={"length": 10**9})).summary["return_mean"] is None
    with pytest.raises(ConfigError, match="has no best checkpoint"):
        evaluate("run", checkpoint="best")
    result = CliRunner().invoke(main, ["evaluate", "run", "--episodes", "2", "--max-steps", "9"])
    assert "Mean return 9.00" in result.stdout
    assert "2 of them did not end by themselves" in result.stdout


def test_only_an_endless_episode_is_capped_by_default(monkeypatch):
    monkeypatch.setattr(episodes, "ENDLESS_STEPS", 500)
    monkeypatch.setattr(episodes, "CAPPED_STEPS", 20)
    train(small())
    assert evaluate("run", 1, env_kwargs={"length": 400}).returns == [400]
    endless = evaluate("run", 2, env_kwargs={"length": 10**9})
    assert (endless.returns, endless.capped) == ([20, 20], 2)
    limited = evaluate("run", 1, env_kwargs={"length": 10**9}, wrappers=[lambda env: TimeLimit(env, 700)])
    assert (limited.returns, limited.capped) == ([700], 0)


def test_an_argument_that_was_not_saved_is_never_left_out():
    train(quick(Shaped, env_kwargs={"actions": Discrete(3), "pay": 5.0}))
    with pytest.raises(ConfigError, match="not saved: 'actions'"):
        evaluate("run", env_kwargs={"bonus": 1.0})
    assert evaluate("run", 1, env=lambda pay=0.0: Shaped(pay), env_kwargs={}).return_mean == 3 * 5


def test_evaluation_repeats_with_its_seed():
    train(small("CartPole-v1"))
    assert evaluate("run", 5, seed=1) == evaluate("run", 5, seed=1) != evaluate("run", 5, seed=2)


@pytest.mark.parametrize(("env", "size"), [("CartPole-v1", (600, 400)), ("ALE/Pong-v5", (160, 210))])
def test_videos_are_in_colour_with_no_screen(env, size, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train(small(env, envs_per_worker=1, total_steps=1))
    result = evaluate("run", 2, max_steps=20, video="-my %d videos")
    assert result == evaluate("run", 2, max_steps=20)
    for path, length in zip(sorted(Path("-my %d videos").absolute().iterdir()), result.lengths, strict=True):
        about, *frames = imageio_ffmpeg.read_frames(str(path))
        assert (about["size"], len(frames)) == (size, length + 1)
        assert np.ptp(np.frombuffer(frames[-1], np.uint8).reshape(-1, 3), axis=1).max() > 50


def test_an_env_that_cannot_render_says_so():
    train(small())
    with pytest.raises(ConfigError, match="cannot render"):
        evaluate("run", video="videos")
