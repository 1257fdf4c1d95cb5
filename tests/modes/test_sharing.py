"""The four modes beside each other, and what is particular to hogwild and allreduce."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import (
    PLAIN,
    PLAIN_SGD,
    Command,
    assert_balanced,
    column,
    is_gone,
    parts,
    saved,
    small,
    until,
    wait_for,
)
from textbook import witnessed_run
from toy_envs import notes

from ray_a3c import ConfigError, Trainer, load_policy, resume, shared_memory, train
from ray_a3c.models.network import Network
from ray_a3c.modes import MODES
from ray_a3c.training.trainer import open_runner


def test_one_worker_and_one_seed_give_the_same_weights_in_every_mode_and_through_a_resume(shared_ray):
    config = small("toy_envs:Cue", recurrent="lstm", epochs=2, lr_schedule="linear", lr_decay_steps=2000)
    train(config)
    resume("run", total_steps=480)
    for mode in MODES:
        train(config.replace(mode=mode, workers=1, run_dir=mode))
        resume(mode, total_steps=480)
        for name, expected in saved("run", "").items():
            np.testing.assert_allclose(
                saved(mode, "")[name], expected.astype(float), atol=1e-5, err_msg=f"{mode} {name}"
            )


@pytest.mark.parametrize(("mode", "lock"), [("a3c", False), ("hogwild", True), ("allreduce", False)])
def test_no_update_is_lost_overwritten_or_applied_twice(mode, lock, shared_ray):
    """Each gradient is all ones. Were a worker's never reset, the counters would move by 1, 2, 3, ..."""
    settings = {"model": "toy_models:Counting", "model_kwargs": {"size": 300_000}, "lr": 1, "value_coef": 0}
    config = small(mode=mode, hogwild_lock=lock, workers=3, rollout_length=1, total_steps=600, **settings, **PLAIN_SGD)
    summary = train(config.replace(env_kwargs={"reward": 0.0})).summary
    assert_balanced(summary["ledger"])
    assert summary["updates"] == summary["ledger"]["sent"] / (3 if mode == "allreduce" else 1) >= 50
    np.testing.assert_allclose(saved("run")["encoder.module.counters"], -summary["updates"], atol=1e-3)


def kills_its_process_in(module, owner, method):
    """An env that makes worker 1 die once, on its fifth call of a method of the product."""

    def make(folder):
        from importlib import import_module

        from toy_envs import Witness, note

        from ray_a3c import env_context

        target, calls = getattr(import_module(module), owner), []
        original = getattr(target, method)

        def deadly(*arguments):
            calls.append(None)
            if len(calls) == 5:
                note(folder, event="fault")
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments)

        if env_context().index == 4 and not notes(folder, "fault"):
            setattr(target, method, deadly)
        return Witness(folder)

    return make


def test_a_worker_killed_mid_update_leaves_no_lock_and_no_shared_memory(shared_ray, tmp_path):
    env = kills_its_process_in("ray_a3c.algorithm.optimizers", "Optimizer", "_adam")
    before = set(os.listdir(shared_memory.FOLDER))
    config = small(env, env_kwargs={"folder": tmp_path}, mode="hogwild", hogwild_lock=True, workers=2)
    with Trainer(config.replace(total_steps=10**9)) as trainer:
        updates = until(trainer, lambda report: report["worker_restarts"])["updates"]
        until(trainer, lambda report: report["updates"] > updates + 20)
        assert set(os.listdir(shared_memory.FOLDER)) == before
    wait_for(lambda: all(is_gone(entry["pid"]) for entry in notes(tmp_path)))
    assert_balanced(trainer.summary["ledger"], faults=True)


@pytest.mark.skipif(sys.platform != "linux", reason="hogwild needs Linux")
def test_too_little_shared_memory_is_refused_with_the_reason(shared_ray, monkeypatch, tmp_path):
    def full_folder(_):
        import errno

        def refuse(*_):
            raise OSError(errno.ENOSPC, "No space left on device")

        os.posix_fallocate = refuse
        return torch.nn.Linear(1, 4)

    with pytest.raises(ConfigError, match=r"hogwild needs .* MB in /dev/shm.*--shm-size"):
        train(small(mode="hogwild", workers=1, model=full_folder))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("mode", ["hogwild", "allreduce"])
def test_a_learners_device_is_refused_where_there_is_no_learner(mode):
    with pytest.raises(ConfigError, match="--gpus-per-worker"):
        train(small(mode=mode, device="cuda"))


def telling_its_weights(folder):
    """An env that, as it closes, writes down a digest of its worker's own weights."""
    import gc
    import zlib

    from toy_envs import Fixed, note

    from ray_a3c import env_context
    from ray_a3c.worker.worker import Worker

    def close():
        for worker in [found for found in gc.get_objects() if type(found) is Worker]:
            note(folder, event="weights", digest=zlib.crc32(worker.weights.values.numpy().tobytes()))

    env, worker = Fixed(), env_context().worker
    env.observe = lambda: np.array([100.0 * worker + 1], np.float32)  # only worker 1 takes the model's branch
    env.close = close if env_context().index % 4 == 0 else env.close
    return env


def test_a_rank_dies_inside_a_collective_and_the_group_forms_again_identical(shared_ray, tmp_path):
    killer = kills_its_process_in("ray_a3c.modes.allreduce.collective", "Collective", "_sum")

    def env(folder):
        killer(folder)
        return telling_its_weights(folder)

    config = small(
        env, env_kwargs={"folder": tmp_path}, mode="allreduce", workers=3, model="toy_models:Partly", **PLAIN
    )
    with Trainer(config.replace(total_steps=10**9, epochs=2)) as trainer:
        until(trainer, lambda report: report["worker_restarts"])
        episodes = len(column("run", "worker", "episodes.csv"))
        until(trainer, lambda _: column("run", "worker", "episodes.csv")[episodes:].count(1) > 50)
    digests = [entry["digest"] for entry in notes(tmp_path, "weights")]
    assert (len(digests), len(set(digests))) == (3, 1)
    assert (trainer.summary["ledger"]["stale"], trainer.summary["learner_restarts"]) == (2, 0)
    assert_balanced(trainer.summary["ledger"], faults=True)


def test_when_the_only_rank_dies_the_run_goes_on_from_its_checkpoint(shared_ray, tmp_path):
    kwargs = {"folder": tmp_path, "fault": "exit", "at": 20}
    summary = train(small("toy_envs:Faulty", env_kwargs=kwargs, mode="allreduce", workers=1)).summary
    assert (summary["stop_reason"], summary["learner_restarts"]) == ("total_steps", 1)
    assert len({entry["seed"] for entry in notes(tmp_path, "seeded")}) == 8


def unusual(folder):
    """Only worker 1 takes the model's branch. The first rollouts of both have no sample, as each step fails."""
    from toy_envs import Faulty

    from ray_a3c import env_context

    worker = env_context().worker
    own = Path(folder, str(worker))
    own.mkdir(exist_ok=True)
    env = Faulty(own, "nan", at=1, culprit=worker, times=8 + 16 * worker)
    env.observe = lambda: setattr(env, "seen", np.full(3, 100.0 * worker, np.float32)) or env.seen
    return env


@pytest.mark.parametrize("mode", MODES)
def test_unused_parameters_stay_and_iterations_with_no_gradient_hang_nothing(mode, shared_ray, tmp_path):
    settings = {"mode": mode, "workers": 2, "envs_per_worker": 1, "max_failures": 100, "total_steps": 10**9, **PLAIN}
    with Trainer(small(unusual, env_kwargs={"folder": tmp_path}, model="toy_models:Partly", **settings)) as trainer:
        until(trainer, lambda _: set(column("run", "worker", "episodes.csv")) == {0, 1})
    assert trainer.summary["env_restarts"] == 32
    assert trainer.summary["ledger"]["applied"] == trainer.summary["ledger"]["sent"]
    before, after = saved("run", which=0), saved("run")
    moved = {name.split(".")[-2] for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {"used", "branch", "policy_head", "value_head"}


def test_two_allreduce_runs_share_a_host_with_stale_variables_in_their_shells(shared_ray):
    def env():
        from toy_envs import Fixed

        os.environ.update(WORLD_SIZE="9", RANK="5", MASTER_ADDR="127.0.0.1", MASTER_PORT="9")
        return Fixed()

    with ThreadPoolExecutor() as pool:
        results = pool.map(train, [small(env, mode="allreduce", workers=2, run_dir=name) for name in "ab"])
    assert [result.summary["ledger"]["stale"] for result in results] == [0, 0]
    np.testing.assert_equal(saved("a"), saved("b"))


DDP = """
import sys, torch
from harness import saved
from textbook import plain_loss, witnessed_config, witnessed_steps

class Net(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.names, self.values = list(weights), torch.nn.ParameterList(map(torch.tensor, weights.values()))

    def forward(self, steps):
        return plain_loss(dict(zip(self.names, self.values)), steps, witnessed_config("."))

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore("store", 2), rank=rank, world_size=2)
net = torch.nn.parallel.DistributedDataParallel(Net(saved("run", which=0)))
net(witnessed_steps(".")[4 * rank : 4 * rank + 4]).backward()
torch.optim.SGD(net.parameters(), witnessed_config(".").lr).step()
for name, value in zip(net.module.names, net.module.values):
    torch.testing.assert_close(torch.tensor(saved("run")[name]), value.detach(), atol=2e-7, rtol=1e-5)
print("equal")
"""


def test_a_two_rank_update_equals_distributed_data_parallels(shared_ray, tmp_path):
    assert witnessed_run(tmp_path, "allreduce").summary["updates"] == 1
    ranks = [Command(rank, script=DDP, environment={"GLOO_SOCKET_IFNAME": "lo"}) for rank in (0, 1)]
    assert [rank.finish().out for rank in ranks] == ["equal\n"] * 2, ranks[0].err


@pytest.mark.parametrize(("fraction", "lag", "steps"), [(0.6, 0.4, 2 * 16 + 4), (None, 0.05, 3 * 16)])
def test_a_straggler_is_preempted_at_a_quarter_of_its_rollout(fraction, lag, steps, shared_ray):
    def env():
        import time

        from toy_envs import Fixed

        from ray_a3c import env_context

        made, seconds = Fixed(), lag * (env_context().worker == 0)
        made.observe = lambda: time.sleep(seconds) or np.zeros(1, np.float32)
        return made

    settings = {"workers": 3, "envs_per_worker": 1, "rollout_length": 16, "report_steps": 1, **PLAIN}
    with Trainer(small(env, mode="allreduce", preempt_fraction=fraction, **settings)) as trainer:
        first, second = trainer.step(), trainer.step()
    assert second["env_steps"] - first["env_steps"] == steps
    assert second["applied"] == 6


def test_workers_get_their_share_of_a_gpu_from_ray(shared_ray):
    with open_runner(small(workers=2, gpus_per_worker=0.25), lambda: False) as runner:
        actors = [runner.learner.actor, *(handle.actor for handle in runner.pool.handles)]
        calls = [actor.__ray_call__.remote(lambda _: shared_ray.get_gpu_ids()) for actor in actors]
        assert all(shared_ray.get(calls))
        wait_for(lambda: shared_ray.available_resources().get("GPU") == 0.25)
    with pytest.raises(ConfigError, match=r"3 workers need 1\.5 GPUs, and the cluster has 1"):
        train(small(workers=3, gpus_per_worker=0.5))


def test_the_paper_preset_has_the_papers_network_and_trains():
    config = small("PongNoFrameskip-v4", preset="paper", envs_per_worker=1, rollout_length=5, total_steps=20)
    network = Network.build(parts(config)[0].network)
    convolutions, dense, heads = (16 * 4 * 64 + 16) + (32 * 16 * 16 + 32), 32 * 81 * 256 + 256, 257 * 7
    assert sum(parameter.numel() for parameter in network.parameters()) == convolutions + dense + heads
    assert train(config).summary["ledger"]["applied"] == 4
    assert load_policy("run").observation_space.shape == (4, 84, 84)
    assert "optimizer: rmsprop" in Path("run/config.yaml").read_text()
