"""The real `ray up` over ssh, on a head and two workers that are namespaces of this machine, with no route out.

It trains a user's own env to 475, loses a node on the way, fetches the run, and runs `ray down`.
It needs root, and Debian's openssh-server, rsync and iproute2. With no network, the nodes' virtual
environments see this one's packages, so ray[default] and hatchling must be installed here.
"""

import csv
import json
import os
import site
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from pathlib import Path

import psutil
import yaml

CHECKOUT = Path(__file__).parents[2]
HEAD, *WORKERS = NODES = ["10.77.0.2", "10.77.0.3", "10.77.0.4"]
MY_ENV = """
import time
import gymnasium as gym

def make():
    pause = float(open("pause.txt").read())
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: time.sleep(pause) or reward)
"""
NODE = """
mount --bind "$1/passwd" /etc/passwd
mount -t tmpfs tmpfs /run && mkdir /run/sshd
ip link set lo up
until ip address add "$2/24" dev eth0 2>/dev/null; do sleep 0.1; done
ip link set eth0 up
/usr/sbin/sshd -D -f "$1/sshd_config" -E "$1/sshd.log" &
wait
"""


def run(*command: object, **options: object) -> None:
    print("+", *command, flush=True)
    subprocess.run(list(map(str, command)), check=True, timeout=600, stdin=subprocess.DEVNULL, **options)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)


def start_node(home: Path, address: str, key: Path) -> psutil.Process:
    """A host with its own network, processes, home and temporary folder. Returns its first process."""
    (home / "tmp").mkdir(parents=True)
    (home / ".bashrc").touch()
    (home / ".profile").write_text(". ~/.bashrc\n")
    users = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
    (home / "passwd").write_text("\n".join([f"root:x:0:0::{home}:/bin/bash", *users, ""]))
    (home / "sshd_config").write_text(
        f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nUseDNS no\nPidFile none\nUsePAM yes\n"
        f"SetEnv TMPDIR={home}/tmp RAY_TMPDIR={home}/tmp RAY_USAGE_STATS_ENABLED=0 "
        "PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n"  # to pip, 0 means that there is no isolation
    )
    environment = home / "ray_a3c_env"
    venv.create(environment, symlinks=True)
    (next(environment.glob("lib/*/site-packages")) / "outer.pth").write_text("\n".join(site.getsitepackages()))
    for tool in ("ray", "pip"):
        _, script = Path(sys.executable).with_name(tool).read_text().split("\n", 1)
        (environment / "bin" / tool).write_text(f"#!{environment}/bin/python\n{script}")
        (environment / "bin" / tool).chmod(0o755)

    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    parent = psutil.Popen([*unshare, "bash", "-c", NODE, "node", str(home), address])
    wait_for(parent.children, "a node")
    link = f"link{address.split('.')[-1]}"
    run("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", parent.pid)
    run("ip", "link", "set", link, "master", "bridge0", "up")
    return parent.children()[0]


def progress(run_dir: Path) -> dict[str, str]:
    if not (run_dir / "progress.csv").exists():
        return {}
    with open(run_dir / "progress.csv") as file:
        return [{}, *csv.DictReader(file)][-1]


def main(root: Path) -> None:
    project, key, mine, fetched = (root / name for name in ("project", "key", "mine.yaml", "fetched"))
    project.mkdir()
    (project / "my_env.py").write_text(MY_ENV)
    (project / "pause.txt").write_text("0.003")  # so that training outlasts the minute in which Ray notices a loss
    os.chdir(CHECKOUT)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(HOME=str(root), TMPDIR=str(root), RAY_TMPDIR=str(root), RAY_USAGE_STATS_ENABLED="0", PATH=path)
    os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    for command in ("link set lo up", "link add bridge0 up type bridge", "address add 10.77.0.1/24 dev bridge0"):
        run("ip", *command.split())
    nodes = {address: start_node(root / f"n{number}", address, key) for number, address in enumerate(NODES)}

    config = yaml.safe_load(Path("cluster-local.yaml").read_text())
    config["provider"] |= {"head_ip": HEAD, "worker_ips": WORKERS}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(key)}
    # The three hosts share this machine's cores: give each worker node two, and the head none.
    config["head_start_ray_commands"][-1] += " --num-cpus=0"
    config["worker_start_ray_commands"][-1] += " --num-cpus=2"
    mine.write_text(yaml.dump(config))
    run("ray", "up", mine, "--yes", "--no-config-cache")

    # Only the head gets the module that is trained on, so Ray has to carry it to the workers.
    run("ray", "rsync-up", mine, f"{project}/", "~/project/")
    command = "cd ~/project && ray-a3c train my_env:make --address auto --workers 4 --stop-return 475"
    training = subprocess.Popen(["ray", "exec", mine, f"{command} --run-dir runs/first"], stdin=subprocess.DEVNULL)
    on_head = root / "n0/project/runs/first"
    wait_for(lambda: training.poll() is not None or progress(on_head).get("workers") == "4", "four workers")
    print(f"Losing {WORKERS[1]} at step {progress(on_head)['env_steps']}", flush=True)
    run("ip", "link", "set", "link4", "down")  # it vanishes, and closes no connection
    nodes[WORKERS[1]].kill()
    assert training.wait(600) == 0

    run("ray", "rsync-down", mine, "~/project/runs/", f"{fetched}/")
    summary = json.loads((fetched / "first/summary.json").read_text())
    run(sys.executable, "-m", "ray_a3c", "evaluate", fetched / "first", "--episodes", 1, cwd=project)
    run("ray", "down", mine, "--yes")

    def ray_processes() -> list[psutil.Process]:
        alive = [child for address in (HEAD, WORKERS[0]) for child in nodes[address].children(recursive=True)]
        return [child for child in alive if child.name() in ("raylet", "gcs_server") and child.status() != "zombie"]

    wait_for(lambda: not ray_processes(), "Ray to stop")
    assert summary["return_mean"] >= 475, summary
    assert summary["worker_restarts"] == 2, summary
    print("PASSED", {key: summary[key] for key in ("return_mean", "env_steps", "worker_restarts", "ledger")})


if __name__ == "__main__":
    if os.getpid() == 1:
        try:
            main(Path(sys.argv[1]))
        except BaseException:
            for log in Path(sys.argv[1]).glob("n0/tmp/ray/session_latest/logs/monitor.*"):
                print(f"The end of the autoscaler's {log.name}:\n{log.read_text()[-4000:]}")
            raise
    else:
        # The "laptop" is a namespace too: nothing here can reach a real network, or outlive this script.
        with tempfile.TemporaryDirectory(prefix="c") as folder:
            unshare = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
            sys.exit(subprocess.run([*unshare, sys.executable, os.path.abspath(__file__), folder]).returncode)
