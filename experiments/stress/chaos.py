"""Kill and freeze a run's processes at random, in every mode, and check that it goes on and loses nothing.

A run lives several times. Each life takes some strikes, is killed outright, is checked, and is resumed. Every second
life is on two nodes, and loses one. The env sleeps, which leaves the cores to the processes that have to start.
"""

import argparse
import contextlib
import json
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import psutil

from ray_a3c import Config, resume, train
from ray_a3c.runs.checkpoint_format import Checkpoint
from ray_a3c.runs.checkpoints import Checkpoints, read_checkpoint
from ray_a3c.runs.tables import EPISODES, PROGRESS, read_table

MODES = ("a3c", "a2c", "hogwild", "allreduce")
TAG = uuid.uuid4().hex
KILLS_IN_A_LIFE = 25
STUCK_SECONDS = 300
STRIKES = {
    # The start of the victim's process title, the signal, and the weight with which the strike is drawn.
    "training worker": ("ray::WorkerActor.run", signal.SIGKILL, 35),
    "any worker": ("ray::WorkerActor", signal.SIGKILL, 25),
    "learner": ("ray::LearnerActor", signal.SIGKILL, 15),
    "monitor": ("ray::HeartbeatMonitor", signal.SIGKILL, 12),
    "aggregator": ("ray::Aggregator", signal.SIGKILL, 10),
    "frozen worker": ("ray::WorkerActor.run", signal.SIGSTOP, 8),
    "frozen learner": ("ray::LearnerActor", signal.SIGSTOP, 0.5),  # each takes a minute to be noticed
}


class Sleepy(gym.Wrapper):
    def step(self, action: Any) -> Any:
        if "CHAOS_TAG" in os.environ:
            time.sleep(0.005)
        return self.env.step(action)


def live(run_dir: str, mode: str, two_nodes: bool) -> None:
    """One life of a run, in a process of its own."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    if two_nodes:
        import ray
        from ray.cluster_utils import Cluster

        from ray_a3c.runtime.cluster.ray_private import without_idle_servers

        quickly = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000}
        head = {"num_cpus": 1, "include_dashboard": False, "_system_config": quickly}
        with without_idle_servers():
            cluster = Cluster(initialize_head=True, head_node_args=head)
            cluster.add_node(num_cpus=1, env_vars={"CHAOS_SECOND_NODE": "1"})
        ray.init(address=cluster.address, log_to_driver=False)
    config = Config(
        env="CartPole-v1", wrappers=["chaos:Sleepy"], run_dir=run_dir, mode=mode, workers=2,
        cpus_per_worker=1 if two_nodes else 0.5, total_envs=4, batch_size=64, lr=3e-4, total_steps=10**9,
        report_steps=200, checkpoint_seconds=1, env_timeout=5, max_failures=KILLS_IN_A_LIFE,
    )  # fmt: skip
    train(config, resume=True)


def family(variable: str = "CHAOS_TAG") -> list[psutil.Process]:
    """The processes that this script started and that have this variable."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            variables = process.environ()
            if variables.get("CHAOS_TAG") == TAG and variable in variables:
                found.append(process)
    return found


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class Life:
    def __init__(self, run_dir: Path, mode: str, two_nodes: bool) -> None:
        self.run_dir = run_dir
        self.two_nodes = two_nodes
        self.has_aggregator = two_nodes and mode in ("a3c", "a2c")
        variables = {
            "CHAOS_TAG": TAG,
            "SPT_NOENV": "1",  # or Ray's process titles would overwrite the tag
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
            "RAY_TMPDIR": str(run_dir.parent),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        script = f"import chaos; chaos.live({str(run_dir)!r}, {mode!r}, {two_nodes})"
        with open(run_dir.parent / "output.log", "ab") as log:
            command = [sys.executable, "-c", script]
            self.driver = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)

    def wait_for(self, condition: Callable[[], Any], what: str) -> Any:
        deadline = time.monotonic() + STUCK_SECONDS
        while not (result := condition()):
            assert self.driver.poll() is None, f"the run ended by itself, with status {self.driver.returncode}"
            assert time.monotonic() < deadline, f"waited {STUCK_SECONDS} s for {what}"
            time.sleep(0.25)
        return result

    def wait_for_progress(self) -> None:
        """Twice, as the first checkpoint may hold only what came before the last strike."""
        for _ in range(2):
            steps = saved_steps(self.run_dir)
            self.wait_for(lambda steps=steps: saved_steps(self.run_dir) > steps, "a checkpoint with more steps")

    def strike(self, kind: str) -> None:
        title, number, _ = STRIKES[kind]
        victim = self.wait_for(lambda: self._signal_one(title, number), f"a victim for '{kind}'")
        if number == signal.SIGSTOP:
            self.wait_for(lambda: not victim.is_running(), f"the end of the {kind}")

    def _signal_one(self, title: str, number: int) -> psutil.Process | None:
        processes = family()
        for process in random.sample(processes, len(processes)):
            with contextlib.suppress(psutil.Error):
                if "".join(process.cmdline()).startswith(title):
                    process.send_signal(number)
                    return process
        return None


def saved_steps(run_dir: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in Checkpoints(run_dir).paths()), default=0)


def check(run_dir: Path, mode: str) -> None:
    """No process is left, every checkpoint reads, and each update in it is one that the ledger counted."""
    deadline = time.monotonic() + 30
    while left := family():
        assert time.monotonic() < deadline, f"left behind: {left}"
        time.sleep(0.25)
    for path in Checkpoints(run_dir).folder.glob("*.safetensors"):
        if isinstance(checkpoint := read_checkpoint(path), Checkpoint):
            learner = checkpoint.learner
            counts = learner.ledger.counts()
            version = learner.training.version
            assert counts["sent"] >= counts["received"] == counts["applied"] + counts["stale"], counts
            assert counts["duplicate"] == 0, counts
            # The elapsed head is trained only where rewards are centred, which CartPole's are not.
            (updates,) = {count for name, count in learner.optimizer_steps.items() if "elapsed_head" not in name}
            # In hogwild, a worker can die between its receipt and its update.
            assert updates <= version if mode == "hogwild" else updates == version
            assert mode != "a3c" or version == counts["applied"]


def learn_to_the_end(run_dir: Path) -> str:
    """What is left of the run must still solve CartPole, and its tables must agree with it."""
    settings = {"workers": 0, "total_envs": 32, "batch_size": 1024, "lr": 3e-3, "report_steps": 10_000}
    summary = resume(run_dir, **settings, stop_return=475, total_steps=saved_steps(run_dir) + 10**6).summary
    steps = [row["env_steps"] for row in read_table(run_dir / PROGRESS)]
    assert steps == sorted(set(steps))
    assert sum(1 for _ in read_table(run_dir / EPISODES)) == summary["episodes"]
    assert summary["stop_reason"] == "stop_return"
    return json.dumps({key: summary[key] for key in ("return_mean", "worker_restarts", "learner_restarts", "ledger")})


def torment(run_dir: Path, mode: str, kills: int, count: Callable[[str], None]) -> None:
    lives = max(2, round(kills / KILLS_IN_A_LIFE))
    for number in range(lives):
        life = Life(run_dir, mode, two_nodes=number % 2 == 1 and mode != "hogwild")
        if number % 5 != 4:  # at times, strike in start-up
            life.wait_for_progress()
        weights = [weight * (life.has_aggregator or kind != "aggregator") for kind, (*_, weight) in STRIKES.items()]
        strikes = len(range(number, kills, lives)) - 1 - life.two_nodes
        for kind in random.choices(list(STRIKES), weights, k=max(strikes, 0)):
            life.strike(kind)
            count(kind)
            if random.random() < 0.3:
                life.wait_for_progress()
            time.sleep(random.uniform(0, 1))
        if life.two_nodes:
            life.wait_for_progress()
            kill(life.wait_for(lambda: family("CHAOS_SECOND_NODE"), "the second node"))
            count("node")
        life.wait_for_progress()
        alone = not life.two_nodes and random.random() < 0.5  # a private Ray must end with its driver
        life.driver.kill()
        while not alone and (left := family()):
            kill(left)
        life.driver.wait()
        count("driver" if alone else "every process")
        check(run_dir, mode)
    print(f"{mode} passed: {learn_to_the_end(run_dir)}", flush=True)


def main(kills: int, modes: list[str]) -> None:
    killed: Counter[str] = Counter()
    began = time.monotonic()
    for index, mode in enumerate(modes):
        with tempfile.TemporaryDirectory() as folder:
            run_dir = Path(folder, "run")

            def count(kind: str, mode: str = mode, run_dir: Path = run_dir) -> None:
                killed[kind] += 1
                seconds = time.monotonic() - began
                print(
                    f"{killed.total()}/{kills} {seconds:.0f} s, {mode}, step {saved_steps(run_dir)}: {kind}", flush=True
                )

            try:
                torment(run_dir, mode, len(range(index, kills, len(modes))), count)
            except BaseException:
                print(Path(folder, "output.log").read_text(errors="replace")[-4000:])
                kill(family())
                raise
    print(f"Passed {killed.total()} kills: {dict(killed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--modes", "--mode", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    main(arguments.kills, arguments.modes)
