import errno
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from harness import (
    Command,
    assert_balanced,
    assert_consistent,
    checkpoints,
    column,
    contents,
    gradient,
    parts,
    rows,
    saved,
    simulated,
    small,
    wait_for,
)
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from toy_envs import Fixed

from ray_a3c import ConfigError, Trainer, TrainingError, evaluate, load_policy, resume, train
from ray_a3c.cli import main
from ray_a3c.learner.learner import Learner
from ray_a3c.modes.a3c import A3C
from ray_a3c.runs import files
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.runs.tables import Table


def test_a_run_killed_outright_resumes_from_its_last_checkpoint():
    arguments = ["train", "CartPole-v1", "--workers", "1", "--run-dir", "run", "--resume", "--report-steps", "1000"]
    command = Command(*arguments, "--checkpoint-seconds", "1", "--total-steps", "1e9")
    wait_for(lambda: len(checkpoints("run")) == 3)
    with pytest.raises(ConfigError, match="locked"):
        resume("run", workers=0)
    os.kill(command.pid, signal.SIGKILL)
    command.finish().assert_nothing_left()
    for name in ("progress.csv", "episodes.csv"):
        with open(f"run/{name}", "a") as file:
            file.write("99999999,1.")
    steps = Checkpoints(Path("run")).last().policy.env_steps
    shutil.move("run", "moved")
    assert resume("moved", workers=0, total_steps=steps + 500).summary["env_steps"] < steps + 1500
    assert_consistent("moved")


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-9] + b"123456789", lambda _: b""])
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(damage, caplog):
    train(small("CartPole-v1", total_steps=1000))
    first_steps = column("run", "env_steps")
    resume("run", total_steps=3000)
    newest = checkpoints("run")[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    resume("run", total_steps=1200)
    assert "damaged" in caplog.text
    assert column("run", "env_steps")[: len(first_steps)] == first_steps
    assert column("run", "env_steps")[-1] < 1300
    assert_consistent("run")


def test_a_run_with_no_whole_checkpoint_is_refused_and_left_alone():
    train(small())
    for path in checkpoints("run"):
        path.write_bytes(b"")
    before = contents("run")
    with pytest.raises(ConfigError, match="no checkpoint is whole"):
        resume("run")
    assert contents("run") == before


@pytest.mark.parametrize("victim", ["checkpoint", "table"])
def test_a_full_disk_stops_the_run_and_loses_nothing_saved(victim, monkeypatch):
    train(small("CartPole-v1", total_steps=1000))
    before = contents("run/checkpoints")

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, Trainer(small("CartPole-v1", total_steps=2000), resume=True) as trainer:
        before = contents("run/checkpoints")
        patch.setattr(*((files.os, "fsync") if victim == "checkpoint" else (Table, "append")), full)
        with pytest.raises(TrainingError, match="No space left"):
            [trainer.step() for _ in range(100)]
    assert contents("run/checkpoints") == before
    resume("run")
    assert_consistent("run")


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "muon"])
def test_a_restored_learner_makes_the_update_that_it_would_have_made(optimizer):
    config = small("Pendulum-v1", optimizer=optimizer, lr=1e-3, lr_schedule="linear", total_steps=640, epochs=1)
    original = simulated(config.replace(total_steps=320, lr_decay_steps=640)).learner
    train(config.replace(total_steps=320, lr_decay_steps=640))
    restored = Learner(parts(config)[0], Checkpoints(Path("run")).last().learner)
    assert restored.lr == pytest.approx(5e-4)
    for learner in (original, restored):
        A3C(learner).on_push(gradient(learner, 0.01, 1, worker=9, metrics={"approx_kl": 0.5}))
    np.testing.assert_equal(restored.optimizer.pack(), original.optimizer.pack())


def test_a_finished_run_trains_on_with_more_steps_and_not_without():
    first = train(small(lr_schedule="linear")).summary
    weights, reports = saved("run"), []
    assert resume("run").summary["ledger"] == first["ledger"]
    np.testing.assert_equal(saved("run"), weights)
    resume("run", [reports.append], total_steps=3200, lr=0.01)
    assert reports[0]["lr"] == pytest.approx(0.01 * (1 - reports[0]["env_steps"] / 3200))
    assert "total_steps: 3200" in Path("run/config.yaml").read_text()
    assert_consistent("run")


@pytest.mark.parametrize("change", [["--env", "CartPole-v1"], ["--optimizer", "sgd"], ["--recurrent", "gru"]])
def test_settings_that_cannot_change_are_refused_with_nothing_written(change):
    train(small())
    before = contents("run")
    result = CliRunner().invoke(main, ["resume", "run", *change])
    assert result.exit_code == 2
    assert f"{change[0][2:]} cannot change" in result.stderr
    assert contents("run") == before


def test_workers_and_mode_may_change(shared_ray):
    train(small())
    assert_balanced(resume("run", workers=2, mode="a2c", total_steps=1000).summary["ledger"])
    assert rows("run")[-1]["workers"] == "2"
    assert_consistent("run")


def test_an_env_with_no_import_path_must_be_passed_again():
    train(small(lambda: Fixed()))
    for call in (resume, evaluate):
        with pytest.raises(ConfigError, match=r"no import path. Pass it again"):
            call("run")
    assert resume("run", env=lambda: Fixed(), total_steps=640).summary["env_steps"] == 640
    assert evaluate("run", 1, env=lambda: Fixed()).returns == [3]


def test_the_last_few_and_the_best_are_kept():
    env = Fixed(length=1)

    def pay(report):
        env.reward = 5 if report["env_steps"] == 400 else 1

    train(small(lambda: env, envs_per_worker=1, report_steps=200, total_steps=1200, checkpoint_seconds=1e-3), [pay])
    best = Checkpoints(Path("run")).load("best").policy
    assert (best.env_steps, best.return_mean) == (600, 5)
    assert len(list(Path("run/checkpoints").iterdir())) == 4


def test_a_newer_format_is_refused_and_not_passed_over():
    train(small())
    path = checkpoints("run")[-1]
    with safe_open(path, "numpy") as file:
        header = file.metadata()
    save_file(load_file(path), path, {**header, "format_version": "99"})
    with pytest.raises(ConfigError, match=r"format version 99.*Upgrade"):
        load_policy("run")
