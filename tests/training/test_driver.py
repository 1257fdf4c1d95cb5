"""What passes between the driver and a run that goes on without it: reports, pauses and commands."""

import os
import signal
import time

import numpy as np
import pytest
from harness import PLAIN_SGD, actor_pids, assert_balanced, column, rows, saved, small, until, wait_for
from toy_envs import notes

from ray_a3c import ConfigError, Trainer, train
from ray_a3c.modes import MODES
from ray_a3c.runs.settings import read_settings
from ray_a3c.training.driver import REPORTS_AHEAD


def settled(count):
    """What `count` returns once it has stood still for a second."""
    return wait_for(lambda: (first := count(), time.sleep(1))[0] == count() and first)


@pytest.mark.parametrize(("mode", "ahead"), [("a3c", REPORTS_AHEAD), ("a2c", 1)])
def test_workers_train_on_for_a_few_reports_without_the_caller_and_then_the_clock_stops(
    mode, ahead, shared_ray, tmp_path
):
    kwargs = {"folder": tmp_path, "steps": True}
    config = small("toy_envs:Witness", env_kwargs=kwargs, mode=mode, workers=2, total_steps=10**9, report_steps=640)
    with Trainer(config) as trainer:
        began = time.monotonic()
        assert trainer.step()["env_steps"] == 640
        assert settled(lambda: len(notes(tmp_path, "step"))) == 640 * (1 + ahead) + 2 * 32  # two rollouts are held
        time.sleep(3)
        reports = [trainer.step() for _ in range(ahead + 1)]
        assert reports[-1]["seconds"] < time.monotonic() - began - 3
    assert [report["env_steps"] for report in reports] == [640 * count for count in range(2, ahead + 3)]
    assert trainer.summary["stop_reason"] == "closed"
    assert_balanced(trainer.summary["ledger"])


def test_a2c_that_a_callback_stops_repeats_however_slow_the_callback_is(shared_ray):
    for run_dir, seconds in {"quick": 0, "slow": 0.5}.items():
        config = small("toy_envs:Jittery", mode="a2c", workers=2, total_steps=10**9, report_steps=128, run_dir=run_dir)
        callbacks = [lambda _, seconds=seconds: time.sleep(seconds), lambda report: report["env_steps"] == 256]
        summary = train(config, callbacks).summary
        assert (summary["stop_reason"], summary["env_steps"]) == ("callback", 256 + 128 + 64)
    np.testing.assert_equal(saved("quick"), saved("slow"))


def test_total_steps_is_overshot_only_by_the_rollouts_in_flight(shared_ray):
    reports = []
    summary = train(small(workers=2, total_steps=1000), [lambda _: time.sleep(0.05), reports.append]).summary
    assert 1000 <= summary["env_steps"] < 1000 + 2 * 32
    assert [report["env_steps"] for report in reports] == column("run", "env_steps")


@pytest.mark.parametrize(("mode", "workers"), [*((mode, 1) for mode in MODES), ("a3c", 0)])
def test_a_changed_setting_reaches_the_worker_and_its_optimiser(mode, workers, shared_ray):
    """With no reward and no value loss, an update adds lr * entropy_coef to the log of the standard deviation."""
    settings = {"env_kwargs": {"max_episode_steps": 5}, "wrappers": ["toy_envs:unpaid"], "model": "toy_models:Silent"}
    settings |= {"entropy_coef": 0, "lr": 1e-3}  # so updates before the change add nothing, however many they are
    config = small("Pendulum-v1", mode=mode, workers=workers, total_steps=10**9, **settings, **PLAIN_SGD)
    with Trainer(config) as trainer:
        trainer.step()
        trainer.set(entropy_coef=2.0, lr=2e-3)
        until(trainer, lambda report: report["entropy"] > 1.5)
    assert (trainer.config.entropy_coef, read_settings("run/config.yaml")["lr"]) == (2, 2e-3)
    assert float(rows("run")[-1]["lr"]) == 2e-3
    updates = saved("run")["distribution.parts.0.log_std"].item() / (2e-3 * 2)
    assert updates == pytest.approx(round(updates), abs=0.01)
    assert 0 < trainer.summary["updates"] - updates <= 100 * (1 + REPORTS_AHEAD) / 32 + 3


@pytest.mark.parametrize("victim", ["WorkerActor", "LearnerActor"])
def test_a_changed_setting_is_replayed_to_a_replacement(victim, shared_ray):
    with Trainer(small(workers=1, total_steps=10**9, report_steps=1)) as trainer:
        trainer.step()
        trainer.set(rollout_length=3)
        os.kill(*actor_pids(victim), signal.SIGKILL)
        wait_for(lambda: trainer.step() and os.path.exists("run/faults.log"))
        steps = [trainer.step()["env_steps"] for _ in range(REPORTS_AHEAD + 4)]
    assert steps[-1] - steps[-2] == 3 * 4
    assert trainer.summary["worker_restarts"] + trainer.summary["learner_restarts"] == 1


def test_a_setting_that_cannot_change_is_refused_and_the_run_goes_on():
    with Trainer(small()) as trainer:
        for settings, message in [({"workers": 1}, "workers cannot change"), ({"lr": -1}, "lr should be")]:
            with pytest.raises(ConfigError, match=message):
                trainer.set(**settings)
        assert trainer.step()["env_steps"] == 128


def test_a_run_outlives_its_heartbeat_monitor(shared_ray, tmp_path):
    with Trainer(small(workers=1, total_steps=10**9, report_steps=1, env_timeout=1)) as trainer:
        trainer.step()
        (first,) = wait_for(lambda: actor_pids("HeartbeatMonitor"))
        os.kill(first, signal.SIGKILL)
        until(trainer, lambda _: actor_pids("HeartbeatMonitor") not in ([], [first]))
    assert set(np.diff(column("run", "env_steps")[:-1])) == {32}
    assert trainer.summary["worker_restarts"] == 0
