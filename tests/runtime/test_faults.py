"""Envs, workers and the learner going wrong."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import Command, actor_pids, assert_balanced, column, is_gone, saved, small, until, wait_for
from toy_envs import Faulty, notes, register_with_every_adapter

from ray_a3c import ConfigError, Trainer, TrainingError, train
from ray_a3c.modes import MODES
from ray_a3c.runtime.cluster import placement as cluster

FAULTY_IDS = register_with_every_adapter("Faulty", Faulty)


def faulty(folder, fault, settings=None, env="toy_envs:Faulty", **kwargs):
    return small(env, env_kwargs={"folder": folder, "fault": fault, **kwargs}, **(settings or {}))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "observation is not finite"),
        ("infinite reward", "reward is not finite"),
        ("shape", "observation has shape (1,), but its space says (3,)"),
        ("raise", "RuntimeError: the simulator fell over"),
    ],
)
@pytest.mark.parametrize("at", [50, 51])  # the second is an episode's last step
def test_a_bad_step_costs_one_env_and_its_episode(fault, message, at, tmp_path, caplog):
    summary = train(faulty(tmp_path, fault, at=at, culprit=2)).summary
    assert f"worker 0, env 2: {message}" in caplog.text
    assert message in Path("run/faults.log").read_text()
    assert [entry["index"] for entry in notes(tmp_path, "built")] == [0, 1, 2, 3, 2]
    assert len({entry["seed"] for entry in notes(tmp_path, "seeded")}) == 5
    assert set(column("run", "length", "episodes.csv")) == {3}
    assert (summary["env_restarts"], summary["ledger"]["nonfinite"]) == (1, 0)
    assert all(np.isfinite(array).all() for array in saved("run", "").values())


@pytest.mark.parametrize("env", FAULTY_IDS[1:])
@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_native_batch_is_rebuilt_as_one(env, fault, tmp_path):
    summary = train(faulty(tmp_path, fault, env=env, at=20)).summary
    assert (summary["env_restarts"], summary["stop_reason"]) == (1, "total_steps")
    assert set(column("run", "length", "episodes.csv")) == {3}


def test_an_env_that_fails_a_dozen_times_with_progress_between_does_not_end_the_run(shared_ray, tmp_path):
    settings = {"mode": "a2c", "workers": 2, "total_steps": 5000, "max_failures": 1}
    summary = train(faulty(tmp_path, "raise", settings, at=50, times=1000, culprit=5)).summary
    rebuilt = [entry["index"] for entry in notes(tmp_path, "built")][8:]
    assert set(rebuilt) == {5}
    assert (summary["env_restarts"], summary["worker_restarts"]) == (len(rebuilt), 0)
    assert len(rebuilt) > 3
    assert_balanced(summary["ledger"])


def test_a_constructor_that_fails_twice_and_then_works_trains(tmp_path):
    summary = train(faulty(tmp_path, "raise", call="constructor", times=2)).summary
    assert (summary["stop_reason"], summary["env_restarts"]) == ("total_steps", 2)


def test_a_constructor_that_always_raises_exits_1_with_its_traceback(tmp_path):
    kwargs = {"folder": str(tmp_path), "fault": "raise", "call": "constructor", "times": 99}
    command = Command("train", "toy_envs:Faulty", "--workers", "1", "--env-kwargs", json.dumps(kwargs)).finish()
    assert command.returncode == 1
    assert "in maybe_fail" in command.err
    assert command.err.endswith("RuntimeError: the simulator fell over\n")
    assert len(notes(tmp_path, "fault")) == 6
    assert not (tmp_path / "runs").exists()
    command.assert_nothing_left()


def test_a_step_that_always_raises_ends_the_run_with_a_checkpoint_and_closed_envs(shared_ray, tmp_path):
    with pytest.raises(TrainingError, match=r"(?s)worker 1, env 4.*in maybe_fail"):
        train(faulty(tmp_path, "raise", {"workers": 2, "total_steps": 10**9}, at=1, times=99, culprit=4))
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["stop_reason"] == "failed"
    assert "the simulator fell over" in summary["error"]
    assert len(notes(tmp_path, "built")) == len(notes(tmp_path, "closed"))


@pytest.mark.parametrize("mode", ["a3c", "a2c"])
def test_a_worker_that_dies_is_replaced_and_its_children_go_with_it(mode, shared_ray, tmp_path):
    settings = {"mode": mode, "workers": 2, "total_steps": 10**9, "epochs": 2, "max_failures": 1}
    with Trainer(faulty(tmp_path, "exit", settings, at=100, culprit=4)) as trainer:
        until(trainer, lambda _: len(notes(tmp_path, "seeded")) == 12)
        before = len(column("run", "worker", "episodes.csv"))
        report = until(trainer, lambda _: column("run", "worker", "episodes.csv")[before:].count(1) > 100)
    assert report["staleness_mean"] < 20  # the new worker has current weights
    assert [is_gone(entry["child"]) for entry in notes(tmp_path, "child")] == [True, True]
    assert len({entry["seed"] for entry in notes(tmp_path, "seeded")}) == 12
    assert sorted(entry["index"] for entry in notes(tmp_path, "built")[8:]) == [4, 5, 6, 7]
    assert trainer.summary["worker_restarts"] == 1
    assert_balanced(trainer.summary["ledger"], faults=True)


@pytest.mark.parametrize(
    ("mode", "fault", "message"),
    [
        *((mode, "hang", "env 4's reset did not return within 1 s") for mode in MODES),
        ("a2c", "freeze", "no sign"),
    ],
)
def test_a_worker_that_hangs_is_named_and_replaced(mode, fault, message, shared_ray, tmp_path, caplog):
    settings = {"mode": mode, "workers": 2, "total_steps": 10**9, "env_timeout": 1}
    with Trainer(faulty(tmp_path, fault, settings, call="reset", culprit=4, step_seconds=0.002)) as trainer:
        until(trainer, lambda _: 1 in column("run", "worker", "episodes.csv"))
    assert "replaced worker 1" in caplog.text
    assert message in caplog.text
    assert is_gone(notes(tmp_path, "fault")[0]["pid"])
    assert trainer.summary["worker_restarts"] == 1


def test_a_worker_that_always_dies_ends_the_run(shared_ray, tmp_path):
    with pytest.raises(TrainingError, match=r"worker 0 failed 2 time\(s\) in a row: its process died"):
        train(faulty(tmp_path, "exit", {"workers": 1, "max_failures": 1}, at=1, times=99))


def test_a_worker_that_keeps_dying_between_gradients_ends_the_run(shared_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("ray_a3c.envs.fault_rate.SPARE_FAULTS", 0)  # each takes seconds
    settings = {"workers": 1, "max_failures": 1, "total_steps": 10**9}
    with pytest.raises(TrainingError, match=r"the workers keep failing.*worker 0: its process died"):
        train(faulty(tmp_path, "exit", settings, at=20, times=99))
    assert len(notes(tmp_path, "fault")) == 4  # one for the worker, one for max_failures, and the latest two


def test_a_slow_env_is_no_failure(shared_ray, tmp_path):
    kwargs = {"folder": tmp_path, "step_seconds": 0.25}  # a rollout takes twice the timeout
    settings = {"workers": 1, "envs_per_worker": 1, "total_steps": 16, "env_timeout": 1, "max_failures": 0}
    summary = train(small("toy_envs:Witness", env_kwargs=kwargs, **settings)).summary
    assert (summary["env_steps"], summary["worker_restarts"]) == (16, 0)


@pytest.mark.parametrize("mode", ["a3c", "allreduce"])
def test_a_killed_learner_is_restored_from_the_last_checkpoint(mode, shared_ray):
    with Trainer(small(mode=mode, workers=2, total_steps=10**9, checkpoint_seconds=0.3)) as trainer:
        until(trainer, lambda _: trainer.summary["env_steps"] > 0)
        saved_steps = trainer.summary["env_steps"]
        os.kill(*actor_pids("LearnerActor"), signal.SIGKILL)
        assert until(trainer, lambda report: report["env_steps"] > saved_steps)["env_steps"] <= saved_steps + 200
        trainer.step()
    steps = column("run", "env_steps")
    assert steps == sorted(set(steps))
    assert len(column("run", "return", "episodes.csv")) == trainer.summary["episodes"]
    assert (trainer.summary["learner_restarts"], trainer.summary["worker_restarts"]) == (1, 0)
    assert_balanced(trainer.summary["ledger"], faults=True)


@pytest.mark.parametrize("mode", ["a3c", "allreduce"])
def test_gradients_that_are_never_finite_end_the_run(mode, shared_ray):
    with pytest.raises(TrainingError, match="NaN or infinite"):
        train(small(model="toy_models:NotANumber", mode=mode, workers=1, total_steps=10**9))
    ledger = json.loads(Path("run/summary.json").read_text())["ledger"]
    assert ledger["nonfinite"] == ledger["received"] == 6
    np.testing.assert_equal(saved("run"), saved("run", which=0))


def test_more_workers_than_the_cluster_holds_are_refused(shared_ray):
    with pytest.raises(ConfigError, match=r"8 workers need 8 CPUs, and the cluster has 6. Use --workers 6"):
        train(small(workers=8))


def test_the_wait_for_a_busy_cluster_ends(shared_ray, monkeypatch):
    monkeypatch.setattr(cluster, "FIXED_TIMEOUT", 4)
    wait_for(lambda: shared_ray.available_resources().get("CPU") == 6)
    group = shared_ray.util.placement_group([{"CPU": 6}])
    assert group.wait(30)
    try:
        with pytest.raises(TrainingError, match=r"could not place .* 0 of 6 CPUs"):
            train(small(workers=1))
    finally:
        shared_ray.util.remove_placement_group(group)


def test_a_learner_that_dies_before_the_first_checkpoint_is_started_again(shared_ray, tmp_path):
    def model(space):
        import torch
        from toy_envs import note, notes

        if not notes(tmp_path):  # the learner is the first to build it
            note(tmp_path, event="fault")
            os._exit(1)
        return torch.nn.Linear(1, 4)

    assert train(small(model=model, workers=1)).summary["stop_reason"] == "total_steps"
    assert len(notes(tmp_path)) == 1
