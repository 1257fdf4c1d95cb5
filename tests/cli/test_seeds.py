"""Several seeds in one command."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness import Command, column, rows, wait_for

from ray_a3c import Config
from ray_a3c.cli import main
from ray_a3c.cli.seeds import plan_seeds
from ray_a3c.runs.settings import read_settings


@pytest.mark.parametrize(
    ("settings", "seeds", "workers", "at_once"),
    [
        ({}, 3, 2, 3),
        ({}, 20, 1, 8),
        ({"workers": 3}, 4, 3, 2),
        ({"workers": 0}, 20, 0, 8),
        ({"workers": 8, "cpus_per_worker": 0.5}, 3, 8, 2),
    ],
)
def test_the_seeds_share_eight_cpus(settings, seeds, workers, at_once, monkeypatch):
    monkeypatch.setattr("ray_a3c.training.resolve.usable_cpus", lambda: 8)
    configs, count = plan_seeds(Config(env="CartPole-v1", **settings), list(range(seeds)), Path("runs"), False)
    assert ({config.workers for config in configs}, count) == ({workers}, at_once)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seeds 1 2 1", "names a seed twice"),
        ("--seeds=0-3", "should be whole numbers"),
        ("--seeds 0,1 --seed 2", "--seed and --seeds"),
        ("--seeds 0 1 --workers 9999", "9999 workers need"),
        ("--seeds 0 1 --resume", "needs a run_dir"),
        ("--seeds 0 1 --run-dir one --resume", "holds a single run"),
        ("--seeds 0 1 --run-dir many", "Pass --resume"),
    ],
)
def test_bad_seeds_are_refused_before_any_run_starts(arguments, message):
    for run_dir in ("one", "many/seed-1"):
        Path(run_dir, "checkpoints").mkdir(parents=True)
        Path(run_dir, "config.yaml").write_text("env: CartPole-v1")
    before = set(Path().rglob("*"))
    result = CliRunner().invoke(main, ["train", "CartPole-v1", *arguments.split()])
    assert (result.exit_code, set(Path().rglob("*"))) == (2, before)
    assert message in result.stderr


def test_ctrl_c_saves_every_seed_and_the_printed_command_finishes_them():
    command = Command(
        *["train", "--seeds", "3", "5", "toy_envs:Fixed", "--workers", "0", "--cpus-per-worker", "0.1"],
        *["--report-steps", "1000", "--total-steps", "1e9"],
    )
    wait_for(lambda: sum(bool(rows(path.parent)) for path in Path().glob("runs/*/*/progress.csv")) == 2)
    os.killpg(command.pid, signal.SIGINT)
    assert command.finish().returncode == 130
    command.assert_nothing_left()
    (folder,) = Path("runs").iterdir()
    runs = {seed: folder / f"seed-{seed}" for seed in (3, 5)}
    assert {json.loads((run / "summary.json").read_text())["stop_reason"] for run in runs.values()} == {"interrupted"}
    assert "--seeds 3 5 " in CliRunner().invoke(main, ["resume", str(folder)]).stderr

    steps = int(max(column(run, "env_steps")[-1] for run in runs.values())) + 3000
    _, *arguments = shlex.split(command.err.split("To go on: ")[1])
    again = Command(*arguments, "--total-steps", steps).finish()
    assert again.returncode == 0, again.err
    assert again.out.splitlines()[-1].split()[::2][:2] == ["2", "3.00"]
    for seed, run in runs.items():
        assert f"seed {seed}: Stopped (total_steps)" in again.out
        assert read_settings(run / "config.yaml")["seed"] == seed
        assert column(run, "env_steps") == sorted(set(column(run, "env_steps")))


def test_a_seed_that_fails_does_not_stop_the_others():
    Path("unlucky.py").write_text(
        "from ray_a3c import env_context\nfrom toy_envs import Fixed\n\n"
        "def make():\n    return Fixed(reward=float('nan') if env_context().run_dir.name == 'seed-0' else 1.0)\n"
    )
    flags = ["--workers", "0", "--total-steps", "100", "--run-dir", "runs"]
    command = Command("train", "unlucky:make", "--seeds", "0", "1", *flags).finish()
    assert command.returncode == 1
    assert "seed 0: error:" in command.err
    assert command.err.endswith("error: 1 of 2 seeds failed: 0.\n")
    assert column("runs/seed-1", "return_mean") == [3]


@pytest.mark.parametrize(
    ("handler", "status", "reason"), [(signal.SIG_IGN, 0, "max_seconds"), (signal.SIG_DFL, 129, "interrupted")]
)
def test_a_hangup_stops_the_seeds_except_under_nohup(handler, status, reason):
    command = Command(
        *["train", "toy_envs:Fixed", "--seeds", "0", "--workers", "0", "--run-dir", "runs"],
        *["--report-steps", "1000", "--total-steps", "1e9", "--max-seconds", "3"],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, handler),
    )
    wait_for(lambda: Path("runs/seed-0/progress.csv").exists() and rows("runs/seed-0"))
    os.killpg(command.pid, signal.SIGHUP)
    assert command.finish().returncode == status, command.err
    assert json.loads(Path("runs/seed-0/summary.json").read_text())["stop_reason"] == reason
