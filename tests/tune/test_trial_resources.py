from pathlib import Path

import pytest
from harness import TEXTBOOK

from ray_a3c import ConfigError
from ray_a3c.runs.settings import read_settings
from ray_a3c.runtime.cluster.capacity import Capacity
from ray_a3c.tune import A3CTrainable
from ray_a3c.tune.trials import bundles, trial_config, trials_that_fit

HEAD = {"GPU": 1, "memory": 6000 * 2**20}
AWS = Capacity([HEAD], is_cluster=True, limits={"CPU": 128, "GPU": 1})
SMALL = {**TEXTBOOK, "env": "toy_envs:Fixed", "envs_per_worker": 4, "rollout_length": 8, "report_steps": 320}


def trial(**settings):
    return trial_config({"env": "CartPole-v1", **settings})


def test_a_learner_asks_a_head_with_no_cpu_for_none():
    assert [bundle.get("CPU", 0) for bundle in bundles(trial(workers=8), AWS, HEAD)] == [0, 0, *[1] * 8]


@pytest.mark.parametrize(
    ("settings", "count"), [({}, 6000 // 600), ({"device": "cuda"}, 8), ({"workers": 32}, 128 // 32)]
)
def test_the_heads_memory_its_gpu_and_the_clusters_cpus_limit_the_trials_at_once(settings, count):
    assert trials_that_fit(trial(**settings), AWS, HEAD) == count


def test_a_trial_that_would_train_on_a_head_with_no_cpu_is_refused():
    with pytest.raises(ConfigError, match=r"1 CPUs on the node that runs Tune, which has 0. Use workers: 1"):
        trials_that_fit(trial(workers=0), AWS, HEAD)


def test_a_trial_that_takes_a_donors_checkpoint_and_settings_keeps_its_seed(shared_ray, tmp_path):
    base = {**SMALL, "workers": 0}
    donor = A3CTrainable({**base, "seed": 5, "run_dir": "donor"})
    donor.train()
    checkpoint = donor.save(str(tmp_path / "checkpoint"))
    donor.stop()
    taker = A3CTrainable({**base, "seed": 6, "run_dir": "taker"})
    taker.train()
    taker.reset({**base, "seed": 5, "run_dir": "taker"})
    taker.restore(checkpoint)
    result = taker.train()
    taker.stop()
    assert (result["env_steps"], read_settings(Path(result["run_dir"], "config.yaml"))["seed"]) == (640, 6)
