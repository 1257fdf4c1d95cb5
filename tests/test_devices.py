"""The learner and workers on a GPU. None of this needs Ray, and the tests on real CUDA skip without it."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from harness import PLAIN, parts, small
from torch._subclasses.fake_tensor import FakeTensorMode

from ray_a3c.rl.learner import Learner
from ray_a3c.rl.messages import Sender
from ray_a3c.rl.worker import Worker

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
OPTIMIZERS = ["adam", "rmsprop", "muon", "sgd"]
CUDA = torch.device("cuda")


def holds_a_tensor(value):
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        return any(map(holds_a_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor)


def pushes(env, count, **settings):
    setup, envs = parts(small(env, envs_per_worker=2, precision="float32", **PLAIN, **settings))
    worker, reply = Worker(setup, Sender(0, 0), envs), Learner(setup).reply()
    return setup, [worker.work(reply) for _ in range(count)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_only_host_arrays_leave_the_learner(device):
    setup, sent = pushes("CartPole-v1", 8)
    learner = Learner(setup, device=torch.device(device))
    for push in sent:
        learner.apply_asynchronously(push)
    assert learner.weights.values.device.type == learner.optimizer.momentum.device.type == device
    assert not holds_a_tensor([sent, learner.reply(), learner.news(1, with_state=True)])


@needs_cuda
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("env", ["CartPole-v1", "PongNoFrameskip-v4"])
def test_an_update_on_the_gpu_equals_the_cpus_and_its_checkpoint_loads_there(env, optimizer):
    setup, sent = pushes(env, 4, optimizer=optimizer, gradients_per_update=2)
    on_cpu, on_gpu = Learner(setup), Learner(setup, device=CUDA)
    for push in sent:
        on_cpu.apply_asynchronously(push)
        on_gpu.apply_asynchronously(push)
    np.testing.assert_allclose(on_gpu.reply().weights, on_cpu.reply().weights, atol=1e-4)
    np.testing.assert_array_equal(Learner(setup, on_gpu.state()).reply().weights, on_gpu.reply().weights)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_update_mixes_no_devices_and_never_waits_for_the_gpu(optimizer):
    """Fake tensors raise if devices are mixed, or if a value is read back."""
    setup, sent = pushes("CartPole-v1", 2, optimizer=optimizer, gradients_per_update=2)
    learner = Learner(setup, device=torch.device("meta"))  # a build of torch without CUDA cannot fake "cuda"
    with FakeTensorMode(allow_non_fake_inputs=True):
        for push in sent:
            learner.apply_asynchronously(push)
        with pytest.raises(RuntimeError, match="device"):
            learner.weights.values + torch.zeros(learner.weights.values.shape)
    assert learner.books.version == 1
    assert learner.optimizer.squares.device.type == "meta"


@pytest.mark.parametrize("env", ["Taxi-v4", "Pendulum-v1", "PongNoFrameskip-v4"])
def test_a_workers_network_mixes_no_devices(env):
    setup, envs = parts(small(env, envs_per_worker=2, recurrent="lstm"))
    meta = torch.device("meta")
    worker = Worker(setup, Sender(0, 0), envs, meta)
    network, distribution = worker.network, worker.network.distribution
    observations = [torch.from_numpy(array).to(meta) for array in envs.observations]
    masks = None if envs.masks is None else torch.from_numpy(envs.masks).to(meta)
    noise = distribution.noise(np.random.default_rng(0), (2,)).to(meta)
    with FakeTensorMode(allow_non_fake_inputs=True):
        choices, state = network.act(observations, network.initial_state(2), masks, noise)
        results = [
            *distribution.to_env(choices),
            network.value(observations, state),
            *distribution.score(noise, choices),
        ]
    assert {result.device for result in results} == {meta}


@needs_cuda
@pytest.mark.parametrize("recurrent", ["none", "lstm"])
@pytest.mark.parametrize("env", ["Taxi-v4", "Pendulum-v1", "PongNoFrameskip-v4"])
def test_a_gradient_of_a_gpu_worker_equals_the_cpus(env, recurrent, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    setup, (expected,) = pushes(env, 1, recurrent=recurrent)
    found = Worker(setup, Sender(0, 0), parts(setup.config)[1], CUDA).work(Learner(setup).reply())
    assert not holds_a_tensor(found)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-4, rtol=1e-3)


def test_a_checkpoint_of_a_gpu_learner_loads_on_the_cpu():
    setup, sent = pushes("CartPole-v1", 2)
    learner = Learner(setup)
    learner.apply_asynchronously(sent[0])
    state = copy.deepcopy(learner.state())
    state.record["device"] = "cuda"  # the only trace that a device leaves
    np.testing.assert_array_equal(Learner(setup, state).reply().weights, learner.reply().weights)
