"""The learner's traffic with and without summing, on two nodes of four workers in Ray's test cluster."""

import tempfile
from typing import Any

import numpy as np
import ray
from measuring import print_table
from ray.cluster_utils import Cluster

from ray_a3c import Config, train


def row(summing: bool) -> list[str]:
    reports: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        config = Config(env="CartPole-v1", workers=8, sum_on_nodes=summing, stop_return=475, run_dir=folder)
        summary = train(config, [reports.append]).summary
    intervals = np.diff([0, *(report["seconds"] for report in reports)])
    total = intervals @ [report["learner_bytes_per_second"] for report in reports]
    figures = [total / summary["env_steps"], total / summary["seconds"], summary["return_mean"], summary["env_steps"]]
    return [str(summing).lower(), *(f"{figure:,.0f}" for figure in figures)]


if __name__ == "__main__":
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=4)
        ray.init(address=cluster.address, log_to_driver=False)
        print_table(["`sum_on_nodes`", "Bytes a step", "Bytes a second", "Return", "Steps"], map(row, (False, True)))
    finally:
        ray.shutdown()
        cluster.shutdown()
