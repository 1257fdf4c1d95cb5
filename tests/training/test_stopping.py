import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Command, assert_balanced, checkpoints, in_the_learner, rows, small, wait_for
from toy_envs import notes

from ray_a3c import train


def slow_to_close(folder, seconds, workers):
    kwargs = json.dumps({"folder": str(folder), "close_seconds": seconds})
    command = Command(
        *["train", "toy_envs:Witness", "--env-kwargs", kwargs, "--workers", workers, "--cpus-per-worker", 0.5],
        *["--envs-per-worker", 1, "--total-steps", "1e9", "--report-steps", 500, "--run-dir", "run"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_for(lambda: Path("run/progress.csv").exists() and rows("run") and len(notes(folder, "seeded")) == workers)
    return command


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_checkpoints_first_and_then_closes_every_env(number, send, tmp_path):
    command = slow_to_close(tmp_path, 3, workers=2)
    send(command.pid, number)
    wait_for(lambda: notes(tmp_path, "closing"))
    assert len(checkpoints("run")) >= 2
    command.finish()
    assert command.returncode == 128 + number
    assert command.err.startswith("Interrupted. To go on: ray-a3c resume")
    assert len(notes(tmp_path, "closed")) == 2
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["stop_reason"] == "interrupted"
    assert_balanced(summary["ledger"])
    command.assert_nothing_left()


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    command = slow_to_close(tmp_path, 10, workers=1)
    os.killpg(command.pid, signal.SIGINT)
    wait_for(lambda: notes(tmp_path, "closing"))
    os.killpg(command.pid, signal.SIGINT)
    assert command.finish().returncode == 130
    assert not notes(tmp_path, "closed")
    command.assert_nothing_left()


@pytest.fixture
def own_handlers():
    def interrupt(*_):
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    yield lambda: all(signal.getsignal(number) is interrupt for number in before)
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_notebook_interrupts_and_trains_again_on_its_own_ray(shared_ray, own_handlers):
    kept = shared_ray.put("mine")
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        train(small(workers=1, cpus_per_worker=6, total_steps=10**9), [lambda _: timer.ident or timer.start()])
    assert json.loads(Path("run/summary.json").read_text())["stop_reason"] == "interrupted"
    assert len(checkpoints("run")) >= 2
    assert train(small(workers=1, cpus_per_worker=6, run_dir="second")).summary["stop_reason"] == "total_steps"
    assert shared_ray.get(kept) == "mine"
    assert own_handlers()


def test_train_works_off_the_main_thread(shared_ray):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(train, small(workers=1)).result().summary["stop_reason"] == "total_steps"


def test_a_private_ray_leaves_no_trace(no_ray, own_handlers):
    variables = dict(os.environ)
    assert train(small(workers=1)).summary["stop_reason"] == "total_steps"
    assert not no_ray.is_initialized()
    assert own_handlers()
    assert os.environ.get("OMP_NUM_THREADS") == variables.get("OMP_NUM_THREADS")


def test_a_callback_that_returns_true_stops_the_run():
    summary = train(small(total_steps=10**9), [lambda _: 1, lambda report: report["env_steps"] > 300]).summary
    assert (summary["stop_reason"], summary["env_steps"]) == ("callback", 320)


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        train(small(), [lambda _: 1 / 0])
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] == 128


def test_stop_return_needs_a_full_hundred_episodes():
    summary = train(small(stop_return=2, total_steps=10**6)).summary
    assert summary["stop_reason"] == "stop_return"
    assert 80 + 4 + 100 <= summary["episodes"] < 220  # until the hold, those under way, and the trial


def test_the_run_goes_on_if_late_episodes_pull_the_mean_back_under_the_stop(shared_ray):
    def add_a_late_episode_once():
        from ray_a3c.envs.contract import Episode
        from ray_a3c.messages import RolloutStats, WorkerId
        from ray_a3c.runtime.transport.server import ModeServer

        stop = ModeServer.stop

        def stop_with_a_late_episode(server, reason):
            stop(server, reason)
            server.learner.admit(RolloutStats(WorkerId(0, 0), episodes=[(0, Episode(-1.0, 3, {}))]))
            ModeServer.stop = stop

        ModeServer.stop = stop_with_a_late_episode

    summary = train(
        small(workers=1, model=in_the_learner(add_a_late_episode_once), stop_return=3, total_steps=10**6)
    ).summary
    assert (summary["stop_reason"], summary["return_mean"]) == ("stop_return", 3)
    assert summary["episodes"] > 200


@pytest.mark.parametrize("workers", [0, 1])
def test_max_seconds_cuts_a_long_rollout_short(workers, shared_ray, tmp_path):
    kwargs = {"folder": tmp_path, "step_seconds": 0.01}
    settings = {"workers": workers, "rollout_length": 100_000, "max_seconds": 0.5, "total_steps": 10**9}
    summary = train(small("toy_envs:Witness", env_kwargs=kwargs, **settings)).summary
    assert summary["stop_reason"] == "max_seconds"
    assert 0 < summary["env_steps"] < 10_000
