"""Several nodes, through Ray's own test cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ray
from harness import (
    PLAIN_SGD,
    Command,
    actor_pids,
    assert_balanced,
    column,
    gradient,
    is_gone,
    parts,
    saved,
    simulated,
    small,
    until,
)
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.cluster_utils import Cluster
from toy_envs import notes

from ray_a3c import ConfigError, Trainer, train
from ray_a3c.learner.learner import Learner
from ray_a3c.messages import Gradient
from ray_a3c.modes.a3c import A3C
from ray_a3c.runtime.actors import aggregator
from ray_a3c.runtime.cluster.process_trees import reaper
from ray_a3c.runtime.cluster.ray_private import without_idle_servers

SPOT = {"ray.io/market-type": "spot"}
MY_ENV = """
import os
from toy_envs import Witness

def make(folder):
    env = Witness(folder, reward=float(open("data/reward.txt").read()))
    env.note("module", file=__file__, cwd=os.getcwd())
    return env
"""


@pytest.fixture
def cluster(no_ray):
    """A head with no CPU for workers."""
    notice_quickly = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 500}
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": notice_quickly}
    with without_idle_servers():
        made = Cluster(initialize_head=True, head_node_args=head)
    yield made
    no_ray.shutdown()
    made.shutdown()


@pytest.mark.parametrize("mode", ["a3c", "allreduce"])
def test_a_run_outlives_a_lost_node_and_grows_again(mode, cluster, tmp_path, caplog):
    Path("data").mkdir()
    Path("data/reward.txt").write_text("2")
    Path(f"env_of_{mode}.py").write_text(MY_ENV)
    cluster.add_node(num_cpus=2, num_gpus=1, labels=SPOT)
    doomed = cluster.add_node(num_cpus=2, labels=SPOT)
    settings = {"workers": 4, "max_failures": 0, "total_steps": 10**9, "address": cluster.address, "mode": mode}
    with Trainer(small(f"env_of_{mode}:make", env_kwargs={"folder": tmp_path}, **settings)) as trainer:
        until(trainer, lambda _: len(set(column("run", "worker", "episodes.csv"))) == 4)
        actors = ray._private.state.actors().values()
        (learner,) = [actor for actor in actors if actor["ActorClassName"] == "LearnerActor"]
        assert learner["Address"]["NodeID"] == cluster.head_node.node_id  # though the GPU is elsewhere
        cluster.remove_node(doomed, allow_graceful=False)
        until(trainer, lambda report: report["workers"] == 2)
        trainer.step()
        if mode == "a3c":  # a node that is lost before the workers placed on it have said where they are
            brief = cluster.add_node(num_cpus=2, labels=SPOT)
            until(trainer, lambda _: not ray._private.state.available_resources_per_node()[brief.node_id].get("CPU"))
            cluster.remove_node(brief, allow_graceful=False)
            until(trainer, lambda _: caplog.text.count("its node was lost") >= 4)
        cluster.add_node(num_cpus=2, labels=SPOT)
        episodes = len(column("run", "worker", "episodes.csv"))
        until(trainer, lambda _: len(set(column("run", "worker", "episodes.csv")[episodes:])) == 4)
    assert (trainer.summary["worker_restarts"], trainer.summary["learner_restarts"]) == (2, 0)
    assert caplog.text.count("its node was lost") == caplog.text.count("replaced worker") >= 2
    assert_balanced(trainer.summary["ledger"], faults=True)
    # The workers used the copy that was shipped, not the folder that all these nodes happen to share.
    assert not [entry for entry in notes(tmp_path, "module") if str(tmp_path) in entry["file"] + entry["cwd"]]


def test_a_nodes_gradients_cross_the_network_as_one_and_each_is_accounted_for(cluster, no_ray):
    cluster.add_node(num_cpus=4)
    no_ray.init(address=cluster.address, log_to_driver=False)
    settings = {"model": "toy_models:Counting", "model_kwargs": {"size": 30_000}, "lr": 1, "value_coef": 0, **PLAIN_SGD}
    per_step = {}
    for summing in (True, False):
        config = small(workers=4, sum_on_nodes=summing, total_steps=6400, report_steps=3200, **settings)
        summary = train(config.replace(run_dir=str(summing), env_kwargs={"reward": 0.0})).summary
        assert summary["ledger"]["applied"] == summary["ledger"]["sent"] == summary["env_steps"] / 32
        np.testing.assert_allclose(saved(str(summing))["encoder.module.counters"], -summary["updates"], atol=1e-3)
        rates = [column(str(summing), key)[1] for key in ("learner_bytes_per_second", "steps_per_second")]
        per_step[summing] = rates[0] / rates[1]
    assert per_step[False] == pytest.approx(2 * 4 * 30_000 / 32, rel=0.05)
    assert per_step[True] <= per_step[False] / 3

    with pytest.raises(ConfigError, match="hogwild's workers share memory, so all must be on this node"):
        train(small(mode="hogwild", workers=2))


def test_a2c_through_an_aggregator_repeats_and_matches_the_serial_runner(cluster, no_ray):
    cluster.add_node(num_cpus=3)
    no_ray.init(address=cluster.address, log_to_driver=False)
    config = small(
        "toy_envs:Uneven", mode="a2c", workers=3, epochs=2, total_steps=960, report_steps=480, optimizer="sgd"
    )
    summaries = [train(config.replace(run_dir=run_dir)).summary for run_dir in "ab"]
    np.testing.assert_equal(saved("a"), saved("b"))
    assert summaries[0]["ledger"]["applied"] == 3 * summaries[0]["updates"] == 3 * 17
    for name, expected in simulated(config).learner.network.state_dict().items():
        np.testing.assert_allclose(saved("a")[name], expected, atol=1e-6)


def test_a_frozen_aggregator_is_replaced(cluster, no_ray, monkeypatch):
    monkeypatch.setattr(aggregator, "SILENT_SECONDS", 2)
    cluster.add_node(num_cpus=1)
    no_ray.init(address=cluster.address, log_to_driver=False)
    with Trainer(small(mode="a2c", workers=1, total_steps=10**9)) as trainer:
        until(trainer, lambda report: report["seconds"] > 1)
        (frozen,) = actor_pids("Aggregator")
        os.kill(frozen, signal.SIGSTOP)
        until(trainer, lambda report: report["worker_restarts"])
    assert is_gone(frozen)
    assert "ended the aggregator" in Path("run/faults.log").read_text()


def test_a_search_on_several_nodes_says_where_its_results_are_before_it_trains(cluster):
    cluster.add_node(num_cpus=1)
    Path("search.yaml").write_text(
        f"config: {{env: CartPole-v1, total_steps: 2000, address: '{cluster.address}'}}\n"
        "space: {seed: {grid: [0, 1]}}"
    )
    command = Command("tune", "search.yaml").finish()
    assert command.returncode == 0, command.err
    assert "shared storage is not assumed" in command.err
    assert len(list(Path("searches").glob("**/run/summary.json"))) == 2


def test_a_run_starts_at_min_workers_and_makes_the_autoscaler_add_nodes(no_ray, tmp_path, monkeypatch):
    """Ray's real autoscaler, whose fake provider starts nodes on this host."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    types = {"cpu": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2}}
    config = tmp_path / "autoscaling.json"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    head = {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0}
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "gcs_address": address}
    provider |= {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID}
    nodes = {"available_node_types": {"ray.head.default": head, **types}, "head_node_type": "ray.head.default"}
    settings = {"cluster_name": "fake", "provider": provider, "max_workers": 2, "idle_timeout_minutes": 5, **nodes}
    empty = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    settings |= {f"{name}_commands": [] for name in empty} | {"auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    config.write_text(json.dumps(settings))
    monkeypatch.setenv("RAY_FAKE_CLUSTER", "1")
    monkeypatch.setenv("AUTOSCALER_UPDATE_INTERVAL_S", "1")
    monkeypatch.setenv("RAY_enable_autoscaler_v2", "1")
    monkeypatch.setenv("RAY_CLOUD_INSTANCE_ID", FAKE_HEAD_NODE_ID)
    monkeypatch.setenv("RAY_OVERRIDE_NODE_ID_FOR_TESTING", FAKE_HEAD_NODE_ID)
    arguments = ["--num-cpus=1", f"--port={address.split(':')[1]}", f"--autoscaling-config={config}"]
    # `ray stop` would end every Ray on the host, so the reaper ends this one.
    with reaper() as tags:
        subprocess.run(
            ["ray", "start", "--head", "--include-dashboard=false", *arguments], env=os.environ | tags, check=True
        )
        with Trainer(small(workers=3, min_workers=1, total_steps=10**9, address=address)) as trainer:
            until(trainer, lambda _: len(set(column("run", "worker", "episodes.csv"))) == 3)
            assert len(no_ray.nodes()) == 3
            with pytest.raises(ConfigError, match=r"9 workers need 9 CPUs, and the cluster has (at most )?3"):
                train(small(workers=9, run_dir="second"))
    assert_balanced(trainer.summary["ledger"])


def test_a_sum_with_one_stale_part_is_dropped_whole_and_still_balances():
    learner = Learner(parts(small(**PLAIN_SGD, lr=1, max_staleness=1))[0])
    learner.weights.values.zero_()
    for value, sequence, version in [(4, 1, 0), (1, 2, -1)]:
        first, second = gradient(learner, value, sequence), gradient(learner, 0, sequence, worker=1, version=version)
        A3C(learner).on_push(Gradient(first.values, first.touched, first.infos + second.infos))
    np.testing.assert_array_equal(learner.reply().weights, -4)
    assert [learner.ledger[name] for name in ("sent", "applied", "stale")] == [4, 2, 2]
