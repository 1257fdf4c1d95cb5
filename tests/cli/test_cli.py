import json
import logging
import os
import pty
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from click.testing import CliRunner
from harness import Command, assert_balanced, checkpoints, column, contents, rows, saved, small, wait_for
from toy_envs import notes

from ray_a3c import Config, train
from ray_a3c.cli import main
from ray_a3c.cli.display import WarningHandler
from ray_a3c.cli.results import print_ranking
from ray_a3c.runs.files import strict_json
from ray_a3c.runs.scores import Metric
from ray_a3c.tune.ranking import Trial, rank

QUICK = ["--workers", "0", "--total-steps", "1e3", "--run-dir", "run"]


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train"], "no env is named"),
        (["train", "Cartpole-v1"], "Did you mean 'CartPole-v1'?"),
        (["train", "nowhere:Env"], "No module named 'nowhere'"),
        (["train", "toy_envs:Fixd"], "Did you mean 'Fixed'?"),
        (["train", "CartPole-v1", "--entropy-coeff", "1"], "--entropy-coef"),
        (["train", "CartPole-v1", "--gamma", "1.5"], "gamma should be less than or equal to 1"),
        (["train", "CartPole-v1", "--lr", "nan"], "lr should be a finite number"),
        (["train", "CartPole-v1", "--total-steps", "1.5"], "total_steps should be a valid integer"),
        (["train", "CartPole-v1", "--mode", "ppo"], "mode should be 'a3c'"),
        (["train", "CartPole-v1", "--model", "natur"], "Did you mean 'nature'?"),
        (["train", "CartPole-v1", "--env-kwargs", '{"size": 1}'], "unexpected keyword argument 'size'"),
        (["train", "CartPole-v1", "--env-kwargs", "size=1"], "should be JSON"),
        (["train", "CartPole-v1", "--workers", "9999"], "9999 workers need 9999 CPUs, and this machine has"),
        (["train", "CartPole-v1", "--mode", "a2c", "--gradients-per-update", "999"], "a setting of a3c"),
        (["train", "CartPole-v1", "--address", "127.0.0.1:9"], "no Ray cluster answers"),
        (["train", "CartPole-v1", "--run-dir", "/dev/null/run"], "cannot write to"),
        (["train", "CartPole-v1", "--warm-start", "nothing"], "not a run folder"),
        (["train", "CartPole-v1", "--resume"], "needs a run_dir"),
        (["train", "--config", "missing.yaml"], "cannot read missing.yaml"),
        (["resume", "nothing"], "not a run folder"),
        (["evaluate", "nothing"], "not a run folder"),
        (["evaluate", "nothing", "--baseline", "random", "--episodes", "1"], "needs 2 episodes"),
        (["compare", "nothing"], "not a run folder"),
        pytest.param(
            ["train", "CartPole-v1", "--device", "cuda"],
            "no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(arguments, message, no_ray, tmp_path, monkeypatch):
    monkeypatch.setattr(no_ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_used_folder_is_never_overwritten(tmp_path):
    train(small())
    Path("other").mkdir()
    Path("other/config.yaml").write_text("mine")
    before = contents(tmp_path)
    for folder, message in [("run", "--resume"), ("other", "not an empty folder"), ("other/config.yaml", "not an")]:
        result = invoke("train", "CartPole-v1", "--workers", "0", "--run-dir", folder)
        assert result.exit_code == 2
        assert message in result.stderr
    assert contents(tmp_path) == before


def test_help_and_config_errors_load_no_large_library():
    script = """
import sys
from ray_a3c.cli import main
for arguments in (["train", "--help"], ["train", "CartPole-v1", "--lr", "-1"], ["train", "Nothing-v0"]):
    try:
        main(arguments)
    except SystemExit:
        pass
print({"ray", "torch"} & set(sys.modules))
"""
    assert Command(script=script).finish().out.endswith("set()\n")


def test_flags_beat_the_file_which_beats_the_preset():
    Path("run.yaml").write_text("env: Pendulum-v1\nlr: 1e-4\ngamma: 0.5\nrollout_length: 4\n")
    assert invoke("train", "--config", "run.yaml", "--gamma", "0.25", "--max-grad-norm", "null", *QUICK).exit_code == 0
    settings = yaml.safe_load(Path("run/config.yaml").read_text())
    assert settings.keys() == Config.model_fields.keys()
    expected = {"gamma": 0.25, "lr": 1e-4, "preset": "continuous", "lr_schedule": "auto", "max_grad_norm": None}
    assert {key: settings[key] for key in expected} == expected


def test_a_runs_config_starts_the_same_run_again():
    invoke("train", "CartPole-v1", "--seed", "3", *QUICK)
    assert invoke("train", "--config", "run/config.yaml").exit_code == 0
    (again,) = Path("runs").iterdir()
    assert contents(again)[again / "config.yaml"] == Path("run/config.yaml").read_bytes()
    assert all((saved(again)[name] == array).all() for name, array in saved("run").items())


def test_evaluate_prints_exactly_one_object_even_if_the_env_prints():
    train(small("toy_envs:Chatty"))
    result = json.loads(invoke("evaluate", "run", "--episodes", "4", "--json").stdout)
    assert (result["returns"], result["return_mean"]) == ([3, 3, 3, 3], 3)


def test_evaluate_compares_with_a_baseline_on_a_varied_env():
    Path("shop.py").write_text(
        "from toy_envs import Fixed\n"
        "class Shop(Fixed):\n"
        "    def step(self, action):\n"
        "        observation, reward, *ends, _ = super().step(action)\n"
        "        return observation, reward * action, *ends, {'stock': {'fill': 0.996 * action}}\n"
        "def never(observation, mask): return 0\n"
        "def always(observation, mask): return 1\n"
    )
    train(small("shop:Shop"))
    arguments = ["evaluate", checkpoints("run")[-1], "--policy", "shop:always", "--baseline", "shop:never"]
    arguments += ["--env-kwargs", '{"reward": 2}']
    assert [line.split() for line in invoke(*arguments).stdout.splitlines()[-2:]] == [
        ["return", "6.00", "0.00", "6.00", "6.00", "to", "6.00"],
        ["info/stock/fill", "0.996", "0", "0.996", "0.996", "to", "0.996"],
    ]
    record = json.loads(invoke(*arguments, "--json").stdout)
    assert (record["difference"], record["baseline"]["return_mean"]) == ({"mean": 6, "low": 6, "high": 6}, 0)
    assert record["info_differences"]["stock/fill"]["mean"] == pytest.approx(0.996)
    assert "The checkpoint is that of 320 steps.\nMean info/stock/fill: " in invoke("evaluate", "run").stdout


def test_export_takes_a_checkpoint_file_and_extra_outputs():
    import onnx

    train(small())
    extras = ["--extra-output", "value", "--extra-output", "log_prob"]
    assert invoke("export", checkpoints("run")[-1], "--onnx", "policy.onnx", *extras).exit_code == 0
    assert [output.name for output in onnx.load("policy.onnx").graph.output] == ["action", "value", "log_prob"]


@pytest.mark.parametrize(
    ("reward", "shown"), [(1e-11, "1e-11"), (-0.004, "-0.004"), (0.0, "0.00"), (1234.5, "1,234.50")]
)
def test_a_small_return_is_not_shown_as_zero(reward, shown):
    kwargs = json.dumps({"length": 1, "reward": reward})
    assert f"mean return of {shown}." in invoke("train", "toy_envs:Fixed", "--env-kwargs", kwargs, *QUICK).stdout
    assert f"Mean return {shown} +/-" in invoke("evaluate", "run", "--episodes", "1").stdout


def test_json_has_null_for_numbers_that_it_cannot_hold():
    assert strict_json({"a": [float("inf"), -float("inf"), float("nan"), 1e-11, "NaN"]}) == (
        '{"a": [null, null, null, 1e-11, "NaN"]}'
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["train", "CartPole-v1", *QUICK]])
def test_a_full_disk_under_stdout_gets_a_message(arguments):
    with open("/dev/full", "w") as full:
        result = subprocess.run([sys.executable, "-m", "ray_a3c", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"error: cannot write the output: No space left on device.\n")


def test_tensorboard_and_callbacks_get_the_rows_of_the_csv():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reports = []
    train(small(), callbacks=[reports.append])
    assert [{key: "" if value is None else str(value) for key, value in row.items()} for row in reports] == rows("run")
    events = EventAccumulator("run").Reload().Scalars("return_mean")
    assert [(event.step, event.value) for event in events] == [(steps, 3) for steps in column("run", "env_steps")]


def test_warnings_and_the_ranking_keep_the_users_text_whole_and_plain(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    text = "[bold]:smile:[/x] " + "long " * 40 + "end"
    WarningHandler().handle(logging.makeLogRecord({"msg": text}))
    print_ranking(rank([Trial({"env": text}, Path(), 1000, 2.0, False, 2.0)], Metric(), solved_first=True))
    out, err = capsys.readouterr()
    assert err == f"warning: {text}\n"
    assert out == f"rank  return  steps  seeds  {'env'.rjust(len(text))}\n   1    2.00  1,000      1  {text}\n"


def test_a_terminal_gets_a_live_display():
    reader, writer = pty.openpty()
    command = [sys.executable, "-m", "ray_a3c", "train", "CartPole-v1", *QUICK]
    with subprocess.Popen(command, stdout=writer, stderr=writer, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(writer)
        shown = b""
        while b"Gradients" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 0
    assert b"\x1b[2K" in shown
    assert b"steps/s" in shown


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_local_run_is_private_quiet_and_fits_the_cpus_that_it_may_use(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    command = Command(
        *["train", "toy_envs:Witness", "--env-kwargs", json.dumps({"folder": str(tmp_path)})],
        *["--run-dir", "a $b 'c'", "--max-seconds", "3", "--total-steps", "1e9"],
        environment={"OMP_NUM_THREADS": "16", "RAY_ADDRESS": "127.0.0.1:9"},
        preexec_fn=lambda: os.sched_setaffinity(0, {cpu}),
    )
    wait_for(lambda: notes(tmp_path, "seeded"))
    family = command.family()
    listening = {
        connection.laddr.ip
        for process in family
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [process for process in family if "dashboard.py" in " ".join(process.cmdline())]
    assert not [region for region in psutil.Process(command.pid).memory_maps() if "libtorch" in region.path]

    command.finish()
    assert (command.returncode, command.err) == (0, "")
    assert "1 worker(s)" in command.out
    assert "\x1b" not in command.out
    built = notes(tmp_path, "built")
    assert {entry["threads"] for entry in built} == {1}
    assert len({entry["pid"] for entry in built} - {command.pid}) == 1
    summary = json.loads(Path("a $b 'c'/summary.json").read_text())
    assert summary["stop_reason"] == "max_seconds"
    assert_balanced(summary["ledger"])
    command.assert_nothing_left()
