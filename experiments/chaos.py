"""Kill workers, the learner and the whole run at random, resume, and check that nothing was lost or repeated."""

import argparse
import contextlib
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from ray_a3c.runs.checkpoints import Checkpoints, read_checkpoint

TAG = uuid.uuid4().hex


def family() -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("CHAOS_TAG") == TAG:
                found.append(process)
    return found


def start(run_dir: Path, mode: str, *flags: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "ray_a3c", "train", "CartPole-v1", "--resume", "--run-dir", str(run_dir)]
    settings = ["--mode", mode, "--total-steps", "1e9", "--checkpoint-seconds", "1", "--max-failures", "20", *flags]
    with open(run_dir.parent / "output.log", "ab") as log:
        return subprocess.Popen(command + settings, env={**os.environ, "CHAOS_TAG": TAG}, stdout=log, stderr=log)


def saved_steps(run_dir: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in Checkpoints(run_dir).paths()), default=0)


def kill_an_actor(run: subprocess.Popen[bytes], mode: str) -> str:
    """Any worker or learner, whether it is training, starting or being restored."""
    titles = {"ray::workeractor": "worker", f"ray::{mode}": "learner"}
    while run.poll() is None:
        time.sleep(0.02)
        with contextlib.suppress(psutil.Error, IndexError):
            victim = random.choice(family())
            if kind := titles.get(victim.cmdline()[0].split(".")[0].strip().lower()):
                victim.kill()
                return kind
    raise SystemExit(f"the run ended by itself, with status {run.returncode}")


def check(run_dir: Path, mode: str) -> None:
    """No process is left, every checkpoint reads, and each update in it is one that the ledger counted."""
    deadline = time.monotonic() + 20
    while left := family():
        assert time.monotonic() < deadline, f"left behind: {left}"
        time.sleep(0.1)
    for path in Checkpoints(run_dir).folder.glob("*.safetensors"):
        record = read_checkpoint(path).record
        if books := record.get("books"):
            counts = books["ledger"]["counts"]
            assert counts["sent"] >= counts["received"] == counts["applied"] + counts["stale"], counts
            assert counts["duplicate"] == 0, counts
            if mode != "hogwild":  # there, a worker can die between its receipt and its update
                assert set(record["optimizer_steps"].values()) == {books["version"]}
            assert mode != "a3c" or books["version"] == counts["applied"]


def main(kills: int, crashes: int, mode: str, run_dir: Path) -> None:
    killed: Counter[str] = Counter()
    for crash in range(crashes):
        run, began = start(run_dir, mode), saved_steps(run_dir)
        while crash % 5 != 4 and run.poll() is None and saved_steps(run_dir) <= began:  # at times, strike in start-up
            time.sleep(0.2)
        for _ in range(kills // crashes):
            killed[kill_an_actor(run, mode)] += 1
            time.sleep(random.uniform(0, 3))
        assert run.poll() is None, "the run ended by itself"
        for victim in family() if crash % 2 else [psutil.Process(run.pid)]:  # every process, or the driver alone
            with contextlib.suppress(psutil.Error):
                victim.kill()
        run.wait()
        check(run_dir, mode)
        print(f"crash {crash + 1}: {dict(killed)}; saved step {saved_steps(run_dir):,}", flush=True)

    assert start(run_dir, mode, "--stop-return", "475").wait(300) == 0
    check(run_dir, mode)
    summary = json.loads((run_dir / "summary.json").read_text())
    with open(run_dir / "progress.csv") as progress, open(run_dir / "episodes.csv") as episodes:
        steps = [int(row["env_steps"]) for row in csv.DictReader(progress)]
        assert steps == sorted(set(steps))
        assert len(episodes.readlines()) - 1 == summary["episodes"]
    assert summary["return_mean"] >= 475
    print({key: summary[key] for key in ("return_mean", "env_steps", "worker_restarts", "learner_restarts", "ledger")})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--crashes", type=int, default=10)
    parser.add_argument("--mode", default="a3c")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    with tempfile.TemporaryDirectory() as folder:
        try:
            main(arguments.kills, arguments.crashes, arguments.mode, Path(folder, "run"))
        except BaseException:
            print(Path(folder, "output.log").read_text()[-3000:])
            for process in family():
                process.kill()
            raise
