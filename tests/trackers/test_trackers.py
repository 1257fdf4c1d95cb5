"""The trackers, against the real libraries: offline, or with a server of the test's own."""

import json
import socket
import struct
import threading
import time
from pathlib import Path

import mlflow
import pytest
import wandb
from click.testing import CliRunner
from harness import Command, column, contents, rows, small
from toy_envs import Fixed
from wandb.proto.wandb_internal_pb2 import Record

from ray_a3c import resume, train
from ray_a3c.cli import main
from ray_a3c.trackers import MLflow, WandB


@pytest.fixture
def store(monkeypatch):
    """MLflow's file store, which opens much sooner than its SQLite one."""
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("store").absolute().as_uri())
    return mlflow.MlflowClient()


@pytest.fixture
def silent_server():
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def only_run(store):
    (run,) = store.search_runs([store.get_experiment_by_name("ray-a3c").experiment_id])
    return run


def steps_of(store, name="return_mean"):
    return [metric.step for metric in store.get_metric_history(only_run(store).info.run_id, name)]


def wandb_records(path):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, in which each fragment has a header of 7 bytes."""
    data = path.read_bytes()
    position = 7
    record = b""
    while position + 7 <= len(data):
        if (left := -position % 32768) < 7:
            position += left
        _, size, kind = struct.unpack_from("<IHB", data, position)
        record += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_mlflow_goes_on_in_one_run_from_the_command_line(store):
    flags = ["--workers", "0", "--run-dir", "run", "--total-steps", "2000", "--report-steps", "1000", "--lr", "0.5"]
    CliRunner().invoke(main, ["train", "toy_envs:Fixed", "--callbacks", '["ray_a3c.trackers:MLflow"]', *flags])
    assert CliRunner().invoke(main, ["resume", "run", "--total-steps", "5000", "--lr", "0.25"]).exit_code == 0
    run = only_run(store)
    assert steps_of(store) == column("run", "env_steps")
    assert (run.info.status, run.data.metrics["return_mean"]) == ("FINISHED", 3)
    assert (run.data.params["lr"], run.data.tags["resumed.lr"]) == ("0.5", "0.25")


def test_mlflow_takes_any_column_name_and_keeps_columns_apart(store):
    names = ["cost ($)", "cost (€)", "cost", "cost/fuel", "fee/tax", "fee", "../", "x" * 300, "x" * 301, "plain"]
    info = {name: float(number) for number, name in enumerate(names)}

    def env():
        class Named(Fixed):
            def step(self, action):
                return *super().step(action)[:4], info

        return Named()

    train(small(env), [MLflow()])
    metrics = only_run(store).data.metrics
    assert sorted(value for name, value in metrics.items() if name.startswith("info/")) == list(info.values())
    assert metrics["info/plain"] == 9


def test_a_tracker_gets_no_secret(store):
    config = small(lambda api_key: Fixed(), env_kwargs={"api_key": "made-up-0123"})
    try:
        train(config, [MLflow(), WandB()])
    finally:
        wandb.teardown()
    sent = b"".join([*contents("store").values(), *contents("run/wandb").values()])
    assert sent.count(b"api_key") > 1
    assert b"made-up-0123" not in sent


def test_an_evaluation_that_ends_late_is_logged_at_the_step_of_its_weights(store, shared_ray):
    train(small(workers=1, total_steps=2000, eval_steps=500), [MLflow()])
    scored = [int(row["env_steps"]) for row in rows("run") if row["eval/return_mean"]]
    assert sorted(steps_of(store, "eval/return_mean")) == scored
    assert len(scored) > 1


def test_a_tracker_that_comes_back_gets_every_report_once(store, monkeypatch):
    log_batch = mlflow.MlflowClient.log_batch
    failed = threading.Event()

    def flaky(*arguments, **options):
        if options.get("metrics") and not failed.is_set():
            failed.set()
            raise ConnectionError("down")
        return log_batch(*arguments, **options)

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", flaky)
    train(small(), [MLflow(), lambda report: not failed.wait(30)])
    assert steps_of(store) == column("run", "env_steps")


def test_a_silent_mlflow_does_not_hold_training_and_a_resume_sends_what_it_missed(store, silent_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    started = time.monotonic()
    result = train(small(), [MLflow(tracking_uri=silent_server, close_seconds=0.2)])
    assert result.summary["stop_reason"] == "total_steps"
    assert time.monotonic() - started < 60  # MLflow itself waits 120 s for an answer
    resume("run", [MLflow()])
    assert steps_of(store) == column("run", "env_steps")


def test_wandb_goes_on_in_one_run():
    try:
        train(small(), [WandB(project="mine")])
        resume("run", [WandB(project="mine")], total_steps=640)
    finally:
        wandb.teardown()
    records = [record for path in Path("run/wandb").glob("offline-*/*.wandb") for record in wandb_records(path)]
    runs = {(record.run.run_id, record.run.project) for record in records if record.HasField("run")}
    assert runs == {(json.loads(Path("run/wandb.json").read_text())["id"], "mine")}
    logged = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert sorted(report["env_steps"] for report in logged) == column("run", "env_steps")
    assert {report["return_mean"] for report in logged} == {3}


def test_a_silent_wandb_holds_neither_training_nor_the_exit(silent_server):
    script = (
        "from harness import small\nfrom ray_a3c import train\nfrom ray_a3c.trackers import WandB\n"
        "print(train(small(), [WandB(close_seconds=3)]).summary['stop_reason'])"
    )
    online = {"WANDB_MODE": "online", "WANDB_BASE_URL": silent_server, "WANDB_API_KEY": "0" * 40}
    command = Command(script=script, environment=online).finish(seconds=60)  # its own wait is 90 s
    assert (command.returncode, command.out) == (0, "total_steps\n")
    assert "resuming the run sends them" in command.err
    command.assert_nothing_left()
