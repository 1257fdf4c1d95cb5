"""The path that training really takes, through real actors."""

import numpy as np
import pytest
import torch
from harness import PLAIN_SGD, Command, assert_balanced, column, gradient, in_the_learner, parts, saved, small
from textbook import plain_loss, witnessed_config, witnessed_run, witnessed_steps
from toy_envs import note, notes

from ray_a3c import Config, ConfigError, Trainer, evaluate, load_policy, train
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Versions, WorkerId
from ray_a3c.modes import MODES
from ray_a3c.runtime.actors.learner import LearnerActor
from ray_a3c.runtime.cluster.processes import DriverPaths


def test_four_workers_all_ones_gradients_are_each_applied_once(shared_ray):
    ray = shared_ray
    spec, _ = parts(small(**PLAIN_SGD, lr=0.01, workers=4))
    actor, learner = ray.remote(LearnerActor).remote(), Learner(spec)
    ray.get(actor.attach.remote(DriverPaths.here()))
    ray.get(actor.start.remote(spec, None))
    workers = ray.get(actor.call.remote(lambda server: [server.learner.add_worker(WorkerId(n, -1)) for n in range(4)]))
    ray.get(actor.poll.remote(1, False))

    @ray.remote
    def send(pushes):
        for push in pushes:
            ray.get(actor.push.remote(push, Versions()))

    batches = [[gradient(learner, 1, count, worker=worker) for count in range(1, 101)] for worker in range(4)]
    ray.get([send.remote(pushes) for pushes in batches])
    moved = learner.reply().weights - ray.get(actor.join.remote(workers[0], Versions())).weights
    ledger = ray.get(actor.checkpoint.remote(False)).state.ledger
    ray.kill(actor)  # or later tests on this Ray would find two learners
    np.testing.assert_allclose(moved, 4.0, atol=1e-4)
    assert ledger["sent"] == ledger["received"] == ledger["applied"] == 400


def test_one_a2c_update_equals_a_plain_autograd_update_on_the_same_data(shared_ray, tmp_path):
    assert witnessed_run(tmp_path, "a2c").summary["updates"] == 1
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in saved("run", which=0).items()}
    plain_loss(weights, witnessed_steps(tmp_path), witnessed_config(tmp_path)).backward()
    for name, weight in weights.items():
        assert weight.grad.abs().max() > 1e-5
        np.testing.assert_allclose(saved("run")[name], (weight - 0.1 * weight.grad).detach(), atol=2e-7, rtol=1e-5)


def test_a2c_gives_the_same_weights_for_the_same_seed(shared_ray):
    for run_dir in "ab":
        train(small("toy_envs:Jittery", mode="a2c", workers=2, epochs=2, total_steps=640, run_dir=run_dir))
    np.testing.assert_equal(saved("a"), saved("b"))
    returns = column("a", "return", "episodes.csv")
    assert len(set(returns)) == len(returns) > 100  # no worker repeats another


@pytest.mark.parametrize("mode", MODES)
def test_cartpole_is_solved(mode, shared_ray):
    result = train(Config(env="CartPole-v1", mode=mode, workers=2, stop_return=475))
    assert result.summary["stop_reason"] == "stop_return"
    assert result.summary["return_mean"] == np.mean(column(result.run_dir, "return", "episodes.csv")[-100:]) >= 475
    assert_balanced(result.summary["ledger"])
    assert (max(column(result.run_dir, "staleness_mean")) > 0) != MODES[mode].in_rounds
    assert evaluate(result.run_dir, 20).return_mean > 450


def test_a_convolutional_net_learns_where_a_dot_is():
    train(Config(env="toy_envs:Dot", workers=0, rollout_length=8, total_steps=6000, run_dir="run"))
    assert saved("run")["encoder.images.0.convolutions.0.weight"].shape == (16, 1, 3, 3)
    assert evaluate("run", 100, greedy=True).return_mean >= 0.95  # guessing scores 0.25


def test_continuous_control_learns():
    result = train(Config(env="Pendulum-v1", workers=0, gamma=0.9, stop_return=-600, total_steps=300_000))
    assert result.summary["stop_reason"] == "stop_return"


ACT = """
import sys, numpy, ray_a3c
policy = ray_a3c.load_policy("run")
print([policy.act(numpy.array([value, 7.0]), greedy=True)[0].item() for value in range(980, 1020)])
assert "ray" not in sys.modules
"""


def test_the_normaliser_counts_every_observation_and_travels_with_the_policy(shared_ray):
    summary = train(small("toy_envs:Offset", workers=2, total_steps=2000)).summary
    statistics, weights = saved("run", "statistics/observation.0/"), saved("run")
    assert statistics["count"] == summary["env_steps"]
    assert statistics["mean"] == pytest.approx([1000, 7], abs=0.5)
    assert statistics["variance"] == pytest.approx([25, 0], rel=0.15)

    hidden = np.array(
        [[(value - statistics["mean"][0]) / statistics["variance"][0] ** 0.5, 0] for value in range(980, 1020)]
    )
    for layer in ("encoder.first", "encoder.second"):
        hidden = np.tanh(hidden @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
    expected = (hidden @ weights["policy_head.weight"].T + weights["policy_head.bias"]).argmax(axis=1).tolist()
    assert Command(script=ACT).finish().out.strip() == str(expected)

    policy = load_policy("run")
    for _ in range(200):
        policy.act(np.array([0.0, 0.0]))
    evaluate("run", 3)
    assert [policy.act(np.array([value, 7.0]), greedy=True)[0] for value in range(980, 1020)] == expected
    np.testing.assert_equal(saved("run", "statistics/observation.0/"), statistics)


def test_the_learner_takes_the_gpu_and_workers_do_not(shared_ray, tmp_path):
    model = in_the_learner(lambda: note(tmp_path, event="learner", gpus=len(shared_ray.get_gpu_ids())))
    with Trainer(small(workers=1, model=model, total_steps=10**9)) as trainer:
        trainer.step()
        assert shared_ray.available_resources().get("GPU", 0) == 0
    assert [entry["gpus"] for entry in notes(tmp_path)] == [1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_is_refused_where_rays_gpu_is_not_torchs(shared_ray, tmp_path):
    with pytest.raises(ConfigError, match="no GPU"):
        train(small(workers=1, device="cuda"))
    assert not (tmp_path / "run").exists()
