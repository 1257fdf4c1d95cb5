"""Nothing grows with the length of a run. experiments/benchmarks/endurance.py measures the same over longer runs."""

from pathlib import Path

import psutil
import pytest
from harness import actor_pids, in_the_learner, small

from ray_a3c import Trainer
from ray_a3c.runs.faults import MAX_LOG_BYTES, FaultLog
from ray_a3c.runtime.cluster.session import LOG_BYTES


@pytest.mark.parametrize("through_ray", [False, True])
def test_memory_and_the_object_store_stay_flat(through_ray, shared_ray):
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    def measure():
        state = get_state_from_address(shared_ray.get_runtime_context().gcs_address)
        pids = actor_pids("LearnerActor") + actor_pids("WorkerActor")
        assert len(pids) == 3
        return sum(psutil.Process(pid).memory_full_info().uss for pid in pids), get_memory_info_reply(state).store_stats

    def as_if_on_another_node():
        from ray_a3c.runtime.actors import learner

        learner.accept = lambda *_: False

    settings = {"rollout_length": 1, "total_steps": 10**9, "report_steps": 4 * 80, "optimizer": "sgd"}
    settings |= {"model": in_the_learner(as_if_on_another_node if through_ray else int), "model_kwargs": {"width": 180}}
    with Trainer(small(env_kwargs={"length": 1}, workers=2, **settings)) as trainer:  # gradients of over 100 KiB
        trainer.step()
        early, first = measure()
        assert [trainer.step() for _ in range(14)][-1]["updates"] > 1100
        late, last = measure()
    assert late < 1.05 * early
    assert (last.cumulative_created_objects - first.cumulative_created_objects > 1000) == through_ray
    assert last.num_local_objects < 300  # Ray frees them in batches


def test_a_slow_learner_is_named_as_the_limit(shared_ray):
    def slow_down():
        import time

        from ray_a3c.algorithm.optimizers import Optimizer

        step = Optimizer.step
        Optimizer.step = lambda *arguments: (time.sleep(0.1), step(*arguments))

    with Trainer(small(model=in_the_learner(slow_down), workers=2, total_steps=10**9, report_steps=320)) as trainer:
        report = [trainer.step() for _ in range(2)][-1]
    assert report["bottleneck"] == "learner"
    assert report["time_wait"] > 0.5


def test_a_slow_env_is_named_as_the_limit(tmp_path):
    with Trainer(small("toy_envs:Witness", env_kwargs={"folder": tmp_path, "step_seconds": 0.005})) as trainer:
        assert trainer.step()["bottleneck"] == "env"


def test_an_env_that_prints_cannot_fill_the_disk(no_ray):
    with Trainer(small("toy_envs:Chatty", workers=1, total_steps=4000, report_steps=4000)) as trainer:
        logs = Path(no_ray._private.worker._global_node.get_logs_dir_path())
        trainer.step()  # 40 MB
    assert LOG_BYTES < sum(path.stat().st_size for path in logs.glob("worker-*")) <= 2.01 * LOG_BYTES


def test_the_fault_log_and_the_warnings_are_capped(tmp_path, caplog):
    log = FaultLog(tmp_path)
    for _ in range(500):
        log.add("x" * 10_000)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2.1 * MAX_LOG_BYTES
    assert len(caplog.records) == 21
