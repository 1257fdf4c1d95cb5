"""Runs whose envs or networks version 0.1.0 treated otherwise go on as they were trained."""

import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from harness import saved, small
from toy_envs import Anything

from ray_a3c import evaluate, load_policy, resume, train
from ray_a3c.envs.sources import atari
from ray_a3c.models import flat
from ray_a3c.runs.checkpoints import Checkpoints
from ray_a3c.training import resolve


def stacked_frames():
    return Anything(Box(0, 255, (2, 20, 20, 3), np.uint8), Discrete(2))


def test_a_run_with_an_mlp_for_stacked_colour_frames_resumes_with_it(monkeypatch):
    run_spec = resolve.run_spec

    def as_released(*arguments):
        spec = run_spec(*arguments)
        return dataclasses.replace(spec, network=dataclasses.replace(spec.network, stacks_are_images=False))

    with monkeypatch.context() as patch:
        patch.setattr(resolve, "run_spec", as_released)
        train(small(stacked_frames, total_steps=64))
    assert resume("run", total_steps=128).summary["env_steps"] == 128
    assert saved("run")["encoder.first.weight"].shape[1] == 2 * 20 * 20 * 3
    assert load_policy("run").act(stacked_frames().observation_space.sample())[0] in (0, 1)


class Table(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.table = torch.nn.Embedding(4, 4)

    def forward(self, observations):
        return self.table(torch.zeros(len(observations), dtype=torch.long))


def test_an_embedding_that_muon_stepped_resumes_under_adam_with_a_first_step_of_lr(monkeypatch):
    settings = {"lr": 0.01, "optimizer_epsilon": 1e-12, "lr_schedule": "constant"}
    original = flat.FlatWeights.__init__

    def as_released(weights, *arguments):
        original(weights, *arguments)
        weights.slices = [
            dataclasses.replace(each, is_hidden_matrix=True) if "table" in each.name else each
            for each in weights.slices
        ]

    with monkeypatch.context() as patch:
        patch.setattr(flat.FlatWeights, "__init__", as_released)
        train(small(model=Table, **settings))
    assert not saved("run", "squares/")["encoder.module.table.weight"].any()
    before = saved("run")["encoder.module.table.weight"]
    resume("run", total_steps=352)
    assert np.abs(saved("run")["encoder.module.table.weight"] - before)[0] == pytest.approx(0.01, rel=1e-3)


def test_a_run_on_an_id_for_ram_goes_on_with_the_frames_that_it_was_trained_on(monkeypatch, caplog):
    spec = gym.envs.registration.EnvSpec("Ram-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "obs_type": "ram"})
    monkeypatch.setitem(gym.registry, "Ram-v0", spec)
    with monkeypatch.context() as patch:
        patch.setattr(atari, "is_atari", atari.was_atari)
        train(small("Ram-v0", envs_per_worker=1, total_steps=16, model_kwargs={"width": 8}))
    checkpoints = Checkpoints(Path("run"))
    last = checkpoints.last()
    del last.record["atari"], last.record["settings"]
    checkpoints.save(last, None)
    for steps in (32, 48):
        assert resume("run", total_steps=steps).summary["frames"] == 4 * steps
    assert caplog.text.count("was trained on Ram-v0 with grey frames") == 2
    assert evaluate("run", episodes=1, max_steps=3).lengths == [3]
