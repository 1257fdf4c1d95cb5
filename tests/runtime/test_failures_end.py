"""Failures outside the envs: each ends or is mended, and its cause is named."""

import asyncio
import contextlib
import itertools
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from harness import (
    Command,
    actor_pids,
    checkpoints,
    column,
    gradient,
    in_the_learner,
    is_gone,
    parts,
    rows,
    saved,
    small,
    until,
    wait_for,
)
from toy_envs import note, notes

from ray_a3c import Trainer, TrainingError, train
from ray_a3c.algorithm.optimizers import Optimizer
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Versions, WorkerId
from ray_a3c.modes.hogwild import Hogwild
from ray_a3c.runtime.actors import aggregator, worker_pool
from ray_a3c.runtime.actors.heartbeat import Heartbeat
from ray_a3c.runtime.cluster.placement import Cluster
from ray_a3c.runtime.cluster.processes import DriverPaths
from ray_a3c.worker import work_timer


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_an_update_ends_the_run_and_half_an_update_is_never_saved(workers, request, monkeypatch):
    def break_the_optimizer():
        from ray_a3c.algorithm.optimizers import Optimizer

        def step(optimizer, *_):
            optimizer.weights[0] = 12345
            raise MemoryError("CUDA out of memory")

        Optimizer.step = step

    if workers:
        request.getfixturevalue("shared_ray")
    else:
        monkeypatch.setattr(Optimizer, "step", Optimizer.step)
        break_the_optimizer()
    with pytest.raises(TrainingError, match="the learner failed: MemoryError: CUDA out of memory"):
        train(small(workers=workers, model=in_the_learner(break_the_optimizer)))
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["stop_reason"], summary["worker_restarts"]) == ("failed", 0)
    assert "out of memory" in summary["error"]
    assert not any((array == 12345).any() for array in saved("run").values())


def test_a_model_gets_many_times_its_longest_call_however_short_env_timeout_is(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(work_timer.time, "monotonic", lambda: now[0])
    timer = work_timer.WorkTimer()
    patiences = []
    for seconds in (0.1, 3, 1, 1):
        with timer.timing("the model's gradient"):
            patiences.append(timer.current[2])
            now[0] += seconds
    assert patiences == pytest.approx([600, 20, 60, 60])
    assert Heartbeat(0, "the model's gradient", 59, 60).problem(0, timeout=1) is None
    assert Heartbeat(0, "the model's gradient", 61, 60).problem(0, 1).endswith("did not return within 60 s")
    assert Heartbeat(0, "the model's gradient", 16, 60).problem(0, 1, hurried=True).endswith("within 15 s")


def test_a_hang_in_a_collective_and_one_in_the_model_are_named_and_outlived(shared_ray, tmp_path, caplog):
    def once(event):
        return not notes(tmp_path, event) and (note(tmp_path, event=event) or True)

    def model(space):
        import torch

        from ray_a3c.modes.allreduce import collective
        from ray_a3c.worker import work_timer

        work_timer.LEAST_PATIENCE = collective.LEAST_PATIENCE = 2
        work_timer.PATIENCE_RATIO = 1
        own_sum = collective.Collective._sum
        collective.Collective._sum = lambda *arguments: time.sleep(3600) if once("sum") else own_sum(*arguments)

        class Hanging(torch.nn.Linear):
            def forward(self, observations):
                if (tmp_path / "hang").exists() and not torch.is_grad_enabled() and len(observations) == 4:
                    with contextlib.suppress(FileNotFoundError):
                        (tmp_path / "hang").unlink()
                        time.sleep(3600)
                return super().forward(observations)

        return Hanging(3, 2)

    kwargs = {"folder": tmp_path, "step_seconds": 0.002}
    settings = {"mode": "allreduce", "workers": 1, "total_steps": 10**9, "env_timeout": 2, "model": model}
    with Trainer(small("toy_envs:Witness", env_kwargs=kwargs, **settings)) as trainer:
        until(trainer, lambda report: report["updates"] > 2)
        assert "a collective that every rank had entered did not return within 2 s" in caplog.text
        (tmp_path / "hang").touch()
        until(trainer, lambda _: "did not return within 2 s (env_timeout)" in caplog.text)
        steps = trainer.step()["env_steps"]
        until(trainer, lambda report: report["env_steps"] > steps + 600)
    assert "replaced worker 0: the model's" in caplog.text
    assert np.all(np.diff(column("run", "env_steps")) > 0)


def sleepy_run(folder, **options):
    kwargs = json.dumps({"folder": str(folder), "step_seconds": 0.002})
    flags = ["--workers", 1, "--total-steps", "1e9", "--report-steps", 200, "--run-dir", "run"]
    command = Command("train", "toy_envs:Witness", "--env-kwargs", kwargs, *flags, **options)
    wait_for(lambda: Path("run/progress.csv").exists() and rows("run"))
    return command


def test_a_closed_terminal_saves_the_run_though_every_process_gets_sighup(tmp_path):
    master, terminal = pty.openpty()

    def take_the_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for descriptor in (1, 2):
            os.dup2(terminal, descriptor)

    command = sleepy_run(tmp_path, preexec_fn=take_the_terminal)
    os.close(terminal)
    os.close(master)
    for _ in range(2):
        os.killpg(command.pid, signal.SIGHUP)
        time.sleep(0.1)
    assert command.wait(60) == 128 + signal.SIGHUP
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["stop_reason"], summary["error"]) == ("interrupted", None)
    assert summary["env_steps"] > 0
    assert len(notes(tmp_path, "closed")) == len(notes(tmp_path, "built"))
    command.finish().assert_nothing_left()


def test_sighup_is_left_alone_where_it_is_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        summary = train(small(), [lambda _: os.kill(os.getpid(), signal.SIGHUP)]).summary
    finally:
        signal.signal(signal.SIGHUP, before)
    assert summary["stop_reason"] == "total_steps"


def test_when_ray_dies_the_run_says_so_within_seconds_and_how_to_resume(tmp_path):
    command = sleepy_run(tmp_path)
    (raylet,) = [process for process in psutil.Process(command.pid).children() if process.name() == "raylet"]
    raylet.kill()
    command.finish(seconds=20)
    assert command.returncode == 1
    assert "Ray died" in command.err
    assert f"ray-a3c resume {tmp_path / 'run'}" in command.err
    assert checkpoints("run")
    command.assert_nothing_left()


def test_a_home_that_cannot_be_written_gives_a_message(tmp_path):
    (tmp_path / "file").touch()
    variables = {"HOME": str(tmp_path / "file/home"), "RAY_TMPDIR": str(tmp_path / "file/ray")}
    command = Command("train", "CartPole-v1", "--workers", 1, environment=variables).finish()
    assert command.returncode == 2
    assert command.err.startswith("error: Ray cannot write")
    assert "Traceback" not in command.err


def test_a_learner_is_restored_without_a_lost_worker_and_a_signal_does_not_wait_for_a_hung_model(shared_ray, tmp_path):
    def model(space):
        import torch

        class Hanging(torch.nn.Linear):
            def forward(self, observations):
                if (tmp_path / "hang").exists():
                    os.kill(driver, signal.SIGTERM)
                    time.sleep(3600)
                return super().forward(observations)

        return Hanging(1, 2)

    driver = os.getpid()
    wait_for(lambda: shared_ray.available_resources().get("CPU") == 6)
    with contextlib.ExitStack() as stack:
        trainer = stack.enter_context(Trainer(small(model=model, workers=2, cpus_per_worker=3, total_steps=10**9)))
        trainer.step()
        other_work = shared_ray.util.placement_group([{"CPU": 3}])
        stack.callback(shared_ray.util.remove_placement_group, other_work)
        os.kill(actor_pids("WorkerActor")[0], signal.SIGKILL)
        assert other_work.wait(30)
        until(trainer, lambda report: report["worker_restarts"])
        os.kill(*actor_pids("LearnerActor"), signal.SIGKILL)
        assert until(trainer, lambda _: trainer.summary["learner_restarts"])["workers"] == 1

        (tmp_path / "hang").touch()
        began = time.monotonic()
        with pytest.raises(SystemExit):
            until(trainer, lambda _: False)
        assert time.monotonic() - began < 45
    assert (trainer.summary["stop_reason"], trainer.summary["error"]) == ("interrupted", None)
    assert "the model's" in Path("run/faults.log").read_text()


def test_a_worker_that_dies_while_joining_its_aggregator_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(aggregator, "load_torch", lambda: None)
    learner = Learner(parts(small())[0])

    async def scenario():
        may_join = asyncio.Event()

        async def join(worker, known):
            if worker.index == 1:
                await may_join.wait()
            return learner.reply()

        async def push(push, known):
            return learner.reply()

        remote = SimpleNamespace(join=SimpleNamespace(remote=join), push=SimpleNamespace(remote=push))
        node = aggregator.Aggregator(remote, in_rounds=True)
        await node.join(WorkerId(0, 0), Versions())
        joining = asyncio.create_task(node.join(WorkerId(1, 0), Versions()))
        await asyncio.sleep(0)
        await node.leave(WorkerId(1, 0))
        may_join.set()
        await joining
        return await asyncio.wait_for(node.push(gradient(learner, 1.0, 1), Versions()), 10)

    assert asyncio.run(scenario()).version == 0


@pytest.mark.parametrize("lock", ["LOCK_SH", "LOCK_EX"])
def test_hogwild_copies_no_weights_while_a_worker_is_in_an_update(lock):
    mode = Hogwild(Learner(parts(small(mode="hogwild"))[0]))
    script = f"import fcntl; file = open({mode.shared_path()!r}, 'r+b'); fcntl.lockf(file, fcntl.{lock}); input('in')"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.read(2) == b"in"
        assert not mode.synchronize()
        worker.communicate(b"\n")
    assert mode.synchronize()


@pytest.mark.parametrize(("actor", "workers"), [("LearnerActor", 1), ("WorkerActor", 2)])
def test_a_replacement_that_freezes_before_its_first_answer_is_tried_again(shared_ray, monkeypatch, actor, workers):
    trap, victim = Path("trap").absolute(), Path("victim").absolute()

    class Freezing(DriverPaths):
        def enter(self):
            if trap.exists():
                trap.write_text(str(os.getpid()))
                trap.rename(victim)
                os.kill(os.getpid(), signal.SIGSTOP)
            super().enter()

    paths = Freezing(**vars(DriverPaths.here()))
    monkeypatch.setattr(DriverPaths, "here", lambda: paths)
    # Time is up as soon as the process has frozen. The learner's second try gets its time again.
    limits = itertools.chain([0], itertools.repeat(60 if actor == "LearnerActor" else 0))
    monkeypatch.setattr(Cluster, "placement_timeout", property(lambda _: next(limits) if victim.exists() else 60))
    with Trainer(small(workers=workers, total_steps=10**9, report_steps=1000)) as trainer:
        trainer.step()
        trap.touch()
        os.kill(actor_pids(actor)[0], signal.SIGKILL)
        until(trainer, lambda _: victim.exists() and is_gone(int(victim.read_text())))
        until(trainer, lambda report: report["workers"] == workers)
        victim.unlink()
    assert trainer.summary["learner_restarts" if actor == "LearnerActor" else "worker_restarts"] == 1


def test_the_wait_for_a_replacement_begins_when_the_last_worker_is_lost(shared_ray, monkeypatch):
    with Trainer(small(workers=1, total_steps=10**9, report_steps=1000)) as trainer:
        trainer.step()
        os.kill(actor_pids("WorkerActor")[0], signal.SIGKILL)
        shared_ray.wait([trainer._driver.runner.pool.handles[0].call])
        # The caller comes back an hour later.
        monkeypatch.setattr(worker_pool, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))
        until(trainer, lambda report: report["worker_restarts"] == 1)
    assert trainer.summary["error"] is None


def test_a_run_ends_when_no_replacement_for_its_last_worker_is_placed(shared_ray, monkeypatch):
    with Trainer(small(workers=1, total_steps=10**9, report_steps=1000)) as trainer:
        trainer.step()
        monkeypatch.setattr(Cluster, "placement_timeout", 2)
        monkeypatch.setattr(Cluster, "worker_options", lambda *_: {"num_cpus": 100})
        os.kill(actor_pids("WorkerActor")[0], signal.SIGKILL)
        with pytest.raises(TrainingError, match="every worker is lost, and none was placed in 2 s"):
            until(trainer, lambda _: False)
