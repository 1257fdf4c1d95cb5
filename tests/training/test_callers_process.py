"""What a run takes from the calling program, and what it gives back."""

import json
import random
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from harness import column, contents, small
from toy_envs import Fixed

from ray_a3c import ConfigError, resume, train

LOCK = threading.Lock()


def test_a_run_in_this_process_gives_the_global_generators_back():
    def draws(run):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(5)
        run()
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws(lambda: train(small("toy_envs:Jittery", total_steps=32))) == draws(lambda: None)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"env_kwargs": {"reward": LOCK}}, r"env_kwargs\['reward'\]"),
        ({"env_kwargs": {"reward": LOCK}, "workers": 0}, r"env_kwargs\['reward'\]"),
        ({"env": lambda lock=LOCK: Fixed()}, "env"),
        ({"wrappers": [gym.Wrapper, lambda env, lock=LOCK: env]}, r"wrappers\[1\]"),
        ({"model": lambda space, lock=LOCK: None}, "model"),
        ({"model": "toy_models:Counting", "model_kwargs": {"size": LOCK}}, r"model_kwargs\['size'\]"),
    ],
)
def test_what_cannot_be_sent_to_a_worker_is_named_before_anything_starts(settings, name, tmp_path):
    with pytest.raises(ConfigError, match=f"^{name} cannot be copied to the workers: .*lock"):
        train(small(**{"workers": 1, **settings}))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("workers", [0, 2])
def test_an_envs_warning_reaches_the_user_once(workers, request, caplog):
    if workers:
        request.getfixturevalue("shared_ray")
    train(small(mode="a2c", workers=workers, strict_env=False, wrappers=[gym.wrappers.NormalizeObservation]))
    assert sum("NormalizeObservation" in record.message for record in caplog.records) == 1


def test_a_resume_that_an_edited_table_refuses_leaves_the_settings_as_they_were():
    train(small())
    Path("run/episodes.csv").write_text(Path("run/episodes.csv").read_text(), "utf-16")
    before = contents("run")
    with pytest.raises(ConfigError, match="is not as ray_a3c wrote it"):
        resume("run", total_steps=640)
    assert contents("run") == before


def test_the_summary_is_json_even_if_a_return_is_infinite(monkeypatch):
    monkeypatch.setattr("ray_a3c.learner.state.fmean", lambda returns: float("inf"))
    train(small())
    assert json.loads(Path("run/summary.json").read_text(), parse_constant=pytest.fail)["return_mean"] is None


def test_denormals_are_flushed_for_the_gradient_but_not_for_the_env_or_the_caller():
    def flushed():
        return sys.float_info.min / 2 == 0

    class Noting(torch.nn.Flatten):
        def auxiliary_loss(self, features, batch):
            return {"flushed": torch.tensor(float(flushed()))}

    def wrapper(env):
        return gym.wrappers.TransformReward(env, lambda reward: float(flushed()))

    summary = train(small(model=lambda space: Noting(), wrappers=[wrapper])).summary
    assert (column("run", "loss/flushed")[-1], summary["return_mean"], flushed()) == (1, 0, False)
