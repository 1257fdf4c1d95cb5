"""The learner and workers on a GPU. None of this needs Ray, and the tests on real CUDA skip without it."""

import dataclasses

import numpy as np
import pytest
import torch
from harness import PLAIN, make_worker, parts, pushes, small
from torch._subclasses.fake_tensor import FakeTensorMode

from ray_a3c import Config, ConfigError, train
from ray_a3c.learner.learner import Learner
from ray_a3c.models.devices import pick_device
from ray_a3c.modes.a3c import A3C
from ray_a3c.runtime.cluster.capacity import Capacity, learner_resources, with_workers

pytestmark = pytest.mark.quick

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
OPTIMIZERS = ["adam", "rmsprop", "muon", "sgd"]
CUDA = torch.device("cuda")


def holds_a_tensor(value):
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        return any(map(holds_a_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor)


def first_pushes(env, count, **settings):
    spec, envs = parts(small(env, envs_per_worker=2, precision="float32", **PLAIN, **settings))
    return spec, pushes(make_worker(spec, envs), Learner(spec).reply(), count)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_only_host_arrays_leave_the_learner(device):
    spec, sent = first_pushes("CartPole-v1", 8)
    learner = Learner(spec, device=torch.device(device))
    for push in sent:
        A3C(learner).on_push(push)
    assert learner.weights.values.device.type == learner.optimizer.momentum.device.type == device
    assert not holds_a_tensor([sent, learner.reply(), learner.take_status(with_state=True)])


@needs_cuda
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("env", ["CartPole-v1", "PongNoFrameskip-v4"])
def test_an_update_on_the_gpu_equals_the_cpus_and_its_checkpoint_loads_there(env, optimizer):
    spec, sent = first_pushes(env, 4, optimizer=optimizer, gradients_per_update=2)
    on_cpu, on_gpu = Learner(spec), Learner(spec, device=CUDA)
    for push in sent:
        A3C(on_cpu).on_push(push)
        A3C(on_gpu).on_push(push)
    np.testing.assert_allclose(on_gpu.reply().weights, on_cpu.reply().weights, atol=1e-4)
    np.testing.assert_array_equal(Learner(spec, on_gpu.copy_state()).reply().weights, on_gpu.reply().weights)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_update_mixes_no_devices_and_never_waits_for_the_gpu(optimizer):
    """Fake tensors raise if devices are mixed, or if a value is read back."""
    spec, sent = first_pushes("CartPole-v1", 2, optimizer=optimizer, gradients_per_update=2)
    learner = Learner(spec, device=torch.device("meta"))  # a build of torch without CUDA cannot fake "cuda"
    with FakeTensorMode(allow_non_fake_inputs=True):
        for push in sent:
            learner.accumulate(learner.admit(push))
        learner.update()
        with pytest.raises(RuntimeError, match="device"):
            learner.weights.values + torch.zeros(learner.weights.values.shape)
    assert learner.state.version == 1
    assert learner.optimizer.squares.device.type == "meta"


@pytest.mark.parametrize("env", ["Taxi-v4", "Pendulum-v1", "PongNoFrameskip-v4"])
def test_a_workers_network_mixes_no_devices(env):
    spec, envs = parts(small(env, envs_per_worker=2, recurrent="lstm"))
    meta = torch.device("meta")
    worker = make_worker(spec, envs, meta)
    network, distribution = worker.network, worker.network.distribution
    observations = [torch.from_numpy(array).to(meta) for array in envs.observations]
    masks = None if envs.masks is None else torch.from_numpy(envs.masks).to(meta)
    noise = distribution.noise(np.random.default_rng(0), (2,)).to(meta)
    with FakeTensorMode(allow_non_fake_inputs=True):
        outputs, state = network.policy(observations, network.initial_state(2), masks)
        raw_actions = network.distribution.sample(outputs, noise)
        results = [
            *distribution.to_env(raw_actions),
            network.value(observations, state),
            *distribution.log_prob_and_entropy(noise, raw_actions),
        ]
    assert {result.device for result in results} == {meta}


@needs_cuda
@pytest.mark.parametrize("recurrent", ["none", "lstm"])
@pytest.mark.parametrize("env", ["Taxi-v4", "Pendulum-v1", "PongNoFrameskip-v4"])
def test_a_gradient_of_a_gpu_worker_equals_the_cpus(env, recurrent, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    spec, (expected,) = first_pushes(env, 1, recurrent=recurrent)
    (found,) = pushes(make_worker(spec, parts(spec.config)[1], CUDA), Learner(spec).reply(), 1)
    assert not holds_a_tensor(found)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-4, rtol=1e-3)


def test_a_gpu_that_fails_one_operation_gives_way_to_the_cpu_with_the_reason(monkeypatch, caplog):
    ones = torch.ones

    def too_old(*size, device=None, **options):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more")
        return ones(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    assert train(small()).summary["device"] == "cpu"
    assert caplog.text.count("on the CPU, because torch cannot use the GPU: CUDA error: no kernel image") == 1
    with pytest.raises(ConfigError, match="torch cannot use it: CUDA error: no kernel image"):
        pick_device(wants_gpu=True, insists=True)


def test_workers_that_are_not_counted_leave_the_learner_its_share_of_the_gpu():
    machine = Capacity([{"CPU": 16, "GPU": 1}])
    config = with_workers(Config(env="CartPole-v1", device="cuda", gpus_per_worker=0.25), machine)
    assert (config.workers, learner_resources(config, machine)["num_gpus"]) == (3, 0.25)
