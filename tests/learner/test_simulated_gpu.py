"""Whole runs with the learner or the workers on a second device, beside the same runs on the CPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pytest
import simulated_gpu
import torch
from harness import TESTS, assert_balanced, saved

from ray_a3c import Config, evaluate, resume, train
from ray_a3c.runtime.cluster.ray_private import without_idle_servers

SMALL = {"envs_per_worker": 2, "rollout_length": 16, "epochs": 2, "total_steps": 192, "precision": "float32"}
CONNECT_FOUR = {"env": "classic/connect_four-v3"}


@pytest.fixture(scope="module")
def with_gpu():
    """Calls a function in a process that has the device."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulated_gpu.install) as pool:
        yield lambda function: pool.submit(call, cloudpickle.dumps(function)).result()


def call(pickled):
    return cloudpickle.loads(pickled)()


@pytest.fixture(scope="module")
def with_gpu_on_ray(with_gpu):
    """The same process, with a Ray whose actors have the device too."""

    def start():
        import ray

        hook = {"worker_process_setup_hook": "simulated_gpu.install", "env_vars": {"PYTHONPATH": str(TESTS)}}
        with without_idle_servers():
            ray.init("local", num_cpus=4, num_gpus=1, include_dashboard=False, log_to_driver=False, runtime_env=hook)

    def stop():
        import ray

        ray.shutdown()

    with_gpu(start)
    yield with_gpu
    with_gpu(stop)


def train_and_resume(run_dir, first=None, then=None, **settings):
    """The summaries of a run and of its resume. `first` and `then` are the settings of each alone."""
    trained = train(Config(**SMALL | settings | (first or {}), run_dir=run_dir))
    return trained.summary, resume(run_dir, total_steps=2 * SMALL["total_steps"], **then or {}).summary


def assert_same_run(found, expected, tolerance):
    for group in ("weights/", "momentum/", "squares/"):
        arrays = saved(found, group)
        assert arrays
        for name, array in saved(expected, group).items():
            np.testing.assert_allclose(arrays[name], array, atol=tolerance, rtol=tolerance, err_msg=group + name)
    assert evaluate(found, 2, max_steps=50).returns == pytest.approx(evaluate(expected, 2, max_steps=50).returns, 1e-3)


@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: torch.ones(2).add_(gpu),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: torch.cat([torch.ones(2), gpu]),
        lambda gpu: gpu.numpy(),
    ],
)
def test_the_device_refuses_what_cuda_refuses(with_gpu, mix):
    assert with_gpu(lambda: (torch.ones(2, device=simulated_gpu.NAME) * torch.tensor(3.0)).tolist()) == [3, 3]
    with pytest.raises((RuntimeError, TypeError), match="device"):
        with_gpu(lambda: mix(torch.ones(2, device=simulated_gpu.NAME)))


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole-v1", "gradients_per_update": 5},  # its checkpoints hold pending gradients
        {"env": "Pendulum-v1", "optimizer": "adam", "eval_steps": 100, "eval_episodes": 1},
        {"env": "Taxi-v4", "optimizer": "rmsprop", "recurrent": "lstm"},
        {"env": "PongNoFrameskip-v4"},
        CONNECT_FOUR,
    ],
    ids=lambda settings: settings["env"],
)
def test_a_learner_on_the_gpu_trains_and_resumes_to_the_cpus_weights(with_gpu, tmp_path, settings):
    summaries = with_gpu(lambda: train_and_resume(tmp_path / "gpu", workers=0, **settings))
    assert [summary["device"] for summary in summaries] == [simulated_gpu.NAME] * 2
    train_and_resume("cpu", workers=0, device="cpu", **settings)
    assert_same_run("gpu", "cpu", tolerance=1e-6)


@pytest.mark.parametrize("devices", [("auto", "cpu"), ("cpu", "auto")])
def test_a_run_resumes_on_the_other_device(with_gpu, tmp_path, devices):
    first, then = ({"device": device} for device in devices)
    summaries = with_gpu(lambda: train_and_resume(tmp_path / "moved", first, then, env="CartPole-v1", workers=0))
    assert {summary["device"] for summary in summaries} == {"cpu", simulated_gpu.NAME}
    train_and_resume("cpu", env="CartPole-v1", workers=0, device="cpu")
    assert_same_run("moved", "cpu", tolerance=1e-6)


def test_a_learner_actor_on_the_gpu_reaches_the_cpus_weights(with_gpu_on_ray, tmp_path):
    settings = {"env": "PongNoFrameskip-v4", "mode": "a2c", "workers": 2}  # a2c repeats by seed
    summaries = with_gpu_on_ray(lambda: train_and_resume(tmp_path / "gpu", **settings))
    assert [summary["device"] for summary in summaries] == [simulated_gpu.NAME] * 2
    with_gpu_on_ray(lambda: train_and_resume(tmp_path / "cpu", device="cpu", **settings))
    assert_same_run("gpu", "cpu", tolerance=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "Taxi-v4", "recurrent": "lstm"},
        {"env": "Pendulum-v1", "recurrent": "gru", "mode": "allreduce"},
        {"env": "PongNoFrameskip-v4", "mode": "hogwild"},
        CONNECT_FOUR,
    ],
    ids=lambda settings: settings["env"],
)
def test_a_worker_actor_on_the_gpu_reaches_the_cpus_weights(with_gpu_on_ray, tmp_path, settings):
    """SGD, as Adam and Muon would magnify the rounding errors of gradients that are nearly zero."""
    config = Config(**SMALL, **settings, workers=1, optimizer="sgd", lr=0.01)
    summary = with_gpu_on_ray(lambda: train(config.replace(gpus_per_worker=0.5, run_dir=tmp_path / "gpu")).summary)
    assert_balanced(summary["ledger"])
    train(config.replace(workers=0, device="cpu", run_dir="cpu"))
    assert_same_run("gpu", "cpu", tolerance=1e-4)
