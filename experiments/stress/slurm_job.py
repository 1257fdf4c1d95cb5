"""cluster.sbatch under a real one-node SLURM, in namespaces of its own, with no route out.

The job is pre-empted, goes on, requeues itself as at its time limit, and is cancelled. Each stop must leave a
checkpoint of that moment. It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MailProg=/bin/true
NodeName=node1 CPUs=1
PartitionName=low Nodes=node1 Default=YES PriorityTier=1
PartitionName=high Nodes=node1 PriorityTier=2
"""


def run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, timeout=60, stdout=subprocess.PIPE, text=True).stdout


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}; see {Path.cwd()}"
        time.sleep(0.2)
    print(f"saw {what}", flush=True)


def start_slurm(folder: Path) -> None:
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", "10.78.0.1/32", "dev", "lo")  # SLURM resolves no name on a host with only loopback
    run("hostname", "node1")
    Path("hosts").write_text("127.0.0.1 localhost\n127.0.1.1 node1\n")  # as Debian writes it
    run("mount", "--bind", "hosts", "/etc/hosts")
    Path("munge.key").touch(mode=0o600)
    Path("munge.key").write_bytes(os.urandom(64))
    Path("slurm.conf").write_text(CONFIG.format(folder=folder))
    Path("ray_bootstrap_config.yaml").write_text("{}\n")  # with it, Ray asks no cloud where it runs
    os.environ.update(SLURM_CONF=str(folder / "slurm.conf"), HOME=str(folder), RAY_TMPDIR=str(folder))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    run("munged", "--force", f"--socket={folder}/munge.socket", *files)
    for name in ("state", "spool"):
        Path(name).mkdir()
    run("slurmctld")
    run("slurmd")
    wait_for(lambda: run("sinfo", "--noheader", "--format=%T").strip() == "idle", "an idle node")


def main() -> None:
    folder = Path(tempfile.mkdtemp(prefix="slurm-"))
    os.chdir(folder)
    start_slurm(folder)
    flags = ["CartPole-v1", "--total-steps", "1e9", "--checkpoint-seconds", "1e4"]
    job = run("sbatch", "--parsable", "--nodes=1", "--cpus-per-task=1", CHECKOUT / "cluster.sbatch", *flags).strip()
    run_dir = Path(f"runs/slurm-{job}")

    def reported_steps() -> list[int]:
        path = run_dir / "progress.csv"
        return [int(line.split(",")[0]) for line in path.read_text().split("\n")[1:-1]] if path.exists() else []

    def state() -> str:
        return run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()

    stops = {
        "pre-emption": (["sbatch", "--partition=high", "--wrap=true"], "PENDING"),
        "the time limit's warning": (["scancel", "--batch", "--signal=USR1", job], "PENDING"),
        "scancel": (["scancel", job], "CANCELLED"),
    }
    saved = 0
    for name, (command, outcome) in stops.items():
        wait_for(lambda saved=saved: max(reported_steps(), default=0) > saved, "training")
        before = reported_steps()[-1]
        run(*command)
        wait_for(lambda outcome=outcome: state() == outcome, f"{outcome} after {name}")
        summary = json.loads((run_dir / "summary.json").read_text())
        saved = summary["env_steps"]
        assert (summary["stop_reason"], summary["error"], saved >= before) == ("interrupted", None, True), summary
        if outcome == "PENDING":
            run("scontrol", "update", f"JobId={job}", "StartTime=now")  # SLURM holds a requeued job for two minutes
    assert reported_steps() == sorted(set(reported_steps()))
    assert not list(folder.glob("ray/*/runtime_resources/working_dir_files/*")), "the submit folder was shipped"
    print(f"Every stop left a checkpoint. {run('sinfo', '--version').strip()}, {saved:,} steps, logs in {folder}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--inside"]:
        main()
    else:  # the daemons end with the namespace's first process, a shell, which also reaps their orphans
        namespaces = ["--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        inside = ["bash", "-c", '"$@"; exit $?', "init", sys.executable, os.path.abspath(__file__), "--inside"]
        os.execvp("unshare", ["unshare", *namespaces, *inside])
