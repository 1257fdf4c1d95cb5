"""Ways to run the product, and to read what it wrote, that tests share."""

import contextlib
import csv
import json
import os
import subprocess
import sys
import time
import types
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from ray_a3c import Config
from ray_a3c.envs.contract import EnvCallTimer
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Commands, Gradient, GradientInfo, Probe, RolloutStats, WorkerId
from ray_a3c.models.devices import CPU
from ray_a3c.modes.a3c import A3C
from ray_a3c.runtime.serial import SerialRunner
from ray_a3c.training import resolve
from ray_a3c.worker.worker import Worker, open_envs

TESTS = Path(__file__).parent
ROOT = TESTS.parent
COLUMNS = ("applied", "pending", "stale", "nonfinite", "duplicate")
TEXTBOOK = {
    "epochs": 1,
    "gamma": 0.99,
    "initial_std": 1,
    "lr_schedule": "constant",
    "lr_final_fraction": 0,
    "normalize_advantages": False,
}
PLAIN = {"normalize_observations": False, "normalize_rewards": False}
PLAIN_SGD = {**PLAIN, "optimizer": "sgd", "max_grad_norm": None}


def small(env="toy_envs:Fixed", **settings):
    """A run of a moment. What hand arithmetic depends on is set here, so that the presets are free to change."""
    defaults = {"workers": 0, "envs_per_worker": 4, "rollout_length": 8, "total_steps": 320, "report_steps": 100}
    return Config(env=env, **{**defaults, **TEXTBOOK, "run_dir": "run", **settings})


def parts(config):
    """A run's spec and a worker's envs, made as the trainer makes them."""
    config, source = resolve.check_code(config)
    envs = open_envs(config, source, Path("run"), WorkerId(0, 0), EnvCallTimer())
    return resolve.run_spec(config, source, Probe(envs.spaces, 1), Path("run"), None), envs


def simulated(config):
    """A serial runner that has played `config.workers` workers to the end of the run."""
    spec, _ = parts(config)
    with contextlib.closing(SerialRunner(spec.config)) as runner:
        runner.start(spec, None)
        runner.reports = []
        while not (status := runner.poll(1, wait=True)).stop_reason:
            runner.reports += status.reports
        runner.stop(status.stop_reason, hurry=bool)
    return runner


def make_worker(spec, envs, device=CPU):
    return Worker(spec, WorkerId(0, 0), envs, types.SimpleNamespace(should_stop=lambda: False), Commands(), device)


def collected(worker):
    """The batch of a single agent's worker after its next steps. It must have no normaliser left to warm up."""
    worker.act()
    return worker.draw()[0]


def warmed_up(config):
    """A learner, and a worker that has its weights and the statistics of one rollout."""
    spec, envs = parts(config)
    learner, worker = Learner(spec), make_worker(spec, envs)
    worker.load(learner.reply())
    if worker.needs_warm_up:
        learner.admit(worker.warm_up())
        worker.load(learner.reply())
    return learner, worker


def next_gradient(worker):
    worker.act()
    return worker.gradient()


def pushes(worker, reply, count):
    """A worker's first pushes, if every reply is this one."""
    loop = A3C.run_worker(worker, reply)
    return [loop.send(reply if index else None) for index in range(count)]


def actor_pids(class_name):
    """The processes of a kind of actor in the Ray that this process started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process.pid] * "".join(process.cmdline()).startswith(f"ray::{class_name}")
    return found


def in_the_learner(action):
    """A model factory that also calls `action`, in the learner's process."""

    def model(space, width=4):
        import torch

        if "".join(psutil.Process().cmdline()).startswith("ray::LearnerActor"):
            action()
        return torch.nn.Sequential(torch.nn.Linear(space.shape[0], width), torch.nn.Linear(width, width))

    return model


def gradient(learner, value, sequence, samples=1, worker=0, incarnation=0, version=None, rollout=None, **info):
    version = learner.state.version if version is None else version
    info = GradientInfo(sequence, version, samples, rollout or RolloutStats(WorkerId(worker, incarnation)), **info)
    values = np.full(learner.weights.values.shape, value, np.float32)
    return Gradient(values, np.ones(len(learner.weights.slices), bool), (info,))


def rows(run_dir, name="progress.csv"):
    with open(Path(run_dir) / name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def column(run_dir, key, name="progress.csv"):
    return [float(row[key]) for row in rows(run_dir, name)]


def checkpoints(run_dir):
    return sorted(Path(run_dir).glob("checkpoints/step-*.safetensors"))


def saved(run_dir, group="weights/", which=-1):
    arrays = load_file(checkpoints(run_dir)[which])
    return {name.removeprefix(group): array for name, array in arrays.items() if name.startswith(group)}


def record(path):
    """The JSON record in a checkpoint file's header."""
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["record"])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_balanced(ledger, faults=False):
    assert ledger["received"] == sum(ledger[name] for name in COLUMNS)
    assert ledger["duplicate"] == 0
    assert ledger["sent"] >= ledger["received"] if faults else ledger["sent"] == ledger["received"]


def assert_consistent(run_dir):
    """The tables, TensorBoard and the summary of a run that has stopped agree."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    summary = json.loads((Path(run_dir) / "summary.json").read_text())
    steps, episode_steps = column(run_dir, "env_steps"), column(run_dir, "env_steps", "episodes.csv")
    assert steps == sorted(set(steps))
    assert steps[-1] == summary["env_steps"]
    assert episode_steps == sorted(episode_steps)
    assert len(episode_steps) == summary["episodes"]
    assert summary["return_mean"] == pytest.approx(np.mean(column(run_dir, "return", "episodes.csv")[-100:]))
    assert [event.step for event in EventAccumulator(str(run_dir)).Reload().Scalars("lr")] == steps
    assert_balanced(summary["ledger"], faults=True)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def until(trainer, condition):
    """The first report that meets `condition`. Between reports the workers pause, and leave new ones the cores."""
    return wait_for(lambda: condition(report := trainer.step()) and report)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command(subprocess.Popen):
    """`ray-a3c ...`, or a Python script, in a process whose descendants can be found afterwards."""

    def __init__(self, *arguments, script=None, environment=None, **options):
        self.tag = uuid.uuid4().hex
        program = ["-m", "ray_a3c"] if script is None else ["-c", script]
        variables = {**os.environ, "PYTHONPATH": f"{TESTS}{os.pathsep}{ROOT}", "TEST_TAG": self.tag, "SPT_NOENV": "1"}
        super().__init__(
            [sys.executable, *program, *map(str, arguments)],
            env={**variables, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    def finish(self, seconds=150):
        try:
            self.out, self.err = self.communicate(timeout=seconds)
        finally:
            self.kill()
        return self

    def family(self):
        found = []
        for process in psutil.process_iter():
            try:
                if process.environ().get("TEST_TAG") == self.tag:
                    found.append(process)
            except (psutil.Error, OSError):
                continue
        return found

    def assert_nothing_left(self):
        wait_for(lambda: not self.family(), seconds=20)
