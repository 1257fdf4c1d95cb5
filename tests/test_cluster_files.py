"""The launcher's files, against Ray's schema, a mock of AWS, and stand-ins for SLURM's commands."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
import yaml
from harness import ROOT, column, rows, wait_for
from packaging.requirements import Requirement
from ray.autoscaler._private.util import prepare_config, validate_config

from ray_a3c.runtime.cluster.process_trees import reaper


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


def stand_in(path, body):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/usr/bin/env bash\n{body}\n")
    Path(path).chmod(0o755)


def run_script(path, *arguments, **variables):
    variables = {**os.environ, "PATH": f"{Path.cwd()}/bin{os.pathsep}{os.environ['PATH']}", **variables}
    return subprocess.run(["bash", path, *arguments], env=variables, capture_output=True, text=True, timeout=60)


def test_run_refuses_an_old_python_before_it_makes_a_venv():
    shutil.copy(ROOT / "run", "run")
    stand_in("bin/python3", '[ "$1" = --version ] && echo Python 3.9.2')
    result = run_script("run", "ray-a3c", PYTHON="")
    assert (result.returncode, Path(".venv").exists()) == (2, False)
    assert "needs Python 3.11 or newer, and python3 is Python 3.9.2" in result.stderr


@pytest.mark.parametrize("has_gpu", [False, True])
def test_only_a_node_with_no_gpu_gets_the_cpu_build_of_torch(has_gpu):
    stand_in("bin/nvidia-smi", str(has_gpu).lower())
    stand_in("ray_a3c_env/bin/pip", 'echo "$@"')
    result = run_script(ROOT / "cluster-setup.sh", HOME=os.getcwd())
    (torch,) = [line for line in result.stdout.splitlines() if "torch==" in line]
    assert torch.endswith("/whl/cpu") != has_gpu


def test_the_slurm_script_gives_each_node_the_heads_real_address_and_only_the_jobs_resources():
    stand_in("bin/scontrol", "echo first; echo second")
    stand_in(
        "bin/srun",
        'echo "$@" >> srun.log; while [[ $1 == --* ]]; do shift; done; ON=second SLURM_GPUS_ON_NODE=1 exec "$@"',
    )
    stand_in("bin/ray", 'echo "$@" >> ray.log; [[ $* != *--head* ]] || exec sleep 50')
    stand_in("bin/ray-a3c", "until [ $(wc -l < ray.log) = 2 ]; do sleep 0.1; done")
    look_up = '[ "$ON" = second ] && echo localhost || echo 127.0.1.1'
    stand_in("bin/python", f'case $* in *gethostbyname*) {look_up};; "- "*) ;; *) exec {sys.executable} "$@";; esac')
    with socket.create_server(("localhost", 0)) as head:
        port = head.getsockname()[1]
        Path("job").write_text((ROOT / "cluster.sbatch").read_text().replace("20000 +", f"{port} +"))
        result = run_script("job", SLURM_JOB_ID="0", SLURM_JOB_NODELIST="both", SLURM_CPUS_PER_TASK="4")
    assert result.returncode == 0, result.stderr
    head, other = sorted(Path("ray.log").read_text().splitlines())
    assert head.startswith("start --block --num-cpus=4 --num-gpus=0 --head --node-ip-address=localhost")
    assert other == f"start --block --num-cpus=4 --num-gpus=1 --address=localhost:{port}"
    assert Path("srun.log").read_text().count("--cpus-per-task=4") == 2


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster-local.yaml"])
def test_the_file_passes_rays_schema_and_takes_none_of_its_poor_defaults(name):
    config = prepare_config(load(name))
    validate_config(config)
    commands = json.dumps({key: value for key, value in config.items() if key.endswith("commands")})
    assert "--dashboard-host=127.0.0.1" in commands
    assert not re.search(r"0\.0\.0\.0|ray-wheels", commands)


def test_the_pinned_versions_are_ones_that_the_package_allows():
    pins = dict(re.findall(r"([\w-]+)(?:\[[\w,]+\])?==([\d.]+)", (ROOT / "cluster-setup.sh").read_text()))
    allowed = {need.name: need.specifier for need in map(Requirement, requires("ray_a3c")) if not need.marker}
    assert {"ray", "torch", "gymnasium", "ale-py", "numpy"} <= pins.keys()
    assert all(version in allowed[name] for name, version in pins.items())


@pytest.fixture
def mock_aws(monkeypatch):
    monkeypatch.setenv("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setattr("ray.autoscaler._private.aws.config.time.sleep", lambda _: None)
    yield
    server.stop()


@pytest.mark.filterwarnings("ignore:Could not find AMI")
def test_aws_bootstrap_and_node_creation_with_only_the_region_changed(mock_aws):
    import boto3
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    text = (ROOT / "cluster.yaml").read_text()
    assert len(re.findall(r"\b[a-z]{2}-[a-z]+-\d|ami-[0-9a-f]{8}", text)) == 1
    config = prepare_config(yaml.safe_load(text.replace("us-east-1", "eu-west-1")))
    config = AWSNodeProvider.bootstrap_config(AWSNodeProvider.fillout_available_node_types_resources(config))
    head, worker = (config["available_node_types"][name] for name in ("head", "spot_worker"))
    assert (head["resources"]["GPU"], head["resources"]["CPU"], worker["resources"]["CPU"]) == (1, 0, 16)

    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for name, node_type in (("head", head), ("worker", worker), ("worker", worker)):
        provider.create_node(node_type["node_config"], {"ray-node-type": name}, 1)
    instances = list(boto3.resource("ec2", "eu-west-1").instances.all())
    assert sorted((node.instance_type, node.instance_lifecycle == "spot") for node in instances) == [
        *[("c7a.4xlarge", True)] * 2,
        ("g6.xlarge", False),
    ]
    assert {re.search(r"resolve:ssm:.*ubuntu.*(\d\d\.04)", node.image_id)[1] for node in instances} == {"24.04"}
    provider.terminate_nodes(provider.non_terminated_nodes({}))
    assert {node.state["Name"] for node in boto3.resource("ec2", "eu-west-1").instances.all()} == {"terminated"}


def test_the_slurm_script_checkpoints_requeues_and_goes_on(tmp_path):
    stand_ins = {
        "scontrol": 'if [ "$1" = show ]; then echo localhost; else echo "$@" > requeued; fi',
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    }
    for name, body in stand_ins.items():
        stand_in(f"bin/{name}", body)
    job = 7531
    path = os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"PATH": path, "SLURM_JOB_ID": str(job), "SLURM_JOB_NODELIST": "localhost", "SLURM_CPUS_PER_TASK": "1"}
    run_dir = Path(f"runs/slurm-{job}")

    def submit(tags, steps):
        command = ["bash", ROOT / "cluster.sbatch", "CartPole-v1", "--total-steps", str(steps)]
        return subprocess.Popen(command, env=os.environ | slurm | tags)

    with reaper() as tags:
        first = submit(tags, 10**9)
        wait_for(lambda: first.poll() or ((run_dir / "progress.csv").exists() and rows(run_dir)))
        first.send_signal(signal.SIGUSR1)
        assert first.wait(90) == 143
    assert Path("requeued").read_text() == f"requeue {job}\n"
    steps = column(run_dir, "env_steps")
    with reaper() as tags:
        assert submit(tags, steps[-1] + 1).wait(90) == 0
    assert column(run_dir, "env_steps")[:-1] == steps
