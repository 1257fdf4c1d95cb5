"""The runs in `fixtures/`: the code that they name, and how a release freezes them.

    PYTHONPATH=CHECKOUT python tests/stored_runs.py train FOLDER NAME...
    PYTHONPATH=CHECKOUT python tests/stored_runs.py describe FOLDER/NAME...

`train` writes run folders with that checkout, and `describe` adds `behaviour.json`, which holds what its policies do.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from toy_envs import Anything, Fixed

from ray_a3c import Config, Trainer, load_policy

gym.register("Ram-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "obs_type": "ram"})


class Salary(Fixed):
    """Each step pays 999 or 1,001 by chance."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.choice([999, 1001]), *rest


class Levels(Fixed):
    def set_level(self, level):
        self.reward = level


class Table(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.table = torch.nn.Embedding(4, 4)

    def forward(self, observations):
        return self.table(torch.zeros(len(observations), dtype=torch.long))


def stacked_frames():
    return Anything(Box(0, 255, (2, 16, 16, 3), np.uint8), Discrete(2))


def tiny_readings():
    return Anything(Box(-1e-5, 1e-5, (3,)), Box(-1, 1, (2,)))


def maze(cells):
    return Fixed(reward=float(np.sum(cells)))


SMALL = {
    "workers": 0,
    "envs_per_worker": 2,
    "rollout_length": 16,
    "total_steps": 600,
    "report_steps": 200,
    "model_kwargs": {"width": 4},
}
PONG = {"env_kwargs": {"max_num_frames_per_episode": 80}, "total_steps": 200, "report_steps": 100}
RUNS = {
    "classic": {"env": "CartPole-v1"},
    "continuous": {"env": "Pendulum-v1"},
    "atari": {"env": "PongNoFrameskip-v4", **PONG},
    "paper": {"env": "PongNoFrameskip-v4", **PONG, "preset": "paper", "envs_per_worker": 1, "rollout_length": 5},
    "games": {"env": "toy_games:Nim"},
    "teams": {"env": "toy_games:Unlike"},
    "recurrent": {"env": "Taxi-v4", "recurrent": "gru"},
    "clone": {"env": "CartPole-v1", "demonstrations": "teacher-v0"},
    "central-critic": {"env": "toy_games:HiddenState", "central_critic": True},
    "centred-rewards": {"env": "stored_runs:Salary", "gamma": 0.9},
    "steered": {"env": "stored_runs:Levels", "eval_steps": 200, "eval_patience": 9, "gradients_per_update": 7},
    "recipe-1": {"env": "stored_runs:tiny_readings", "recipe": 1},
    # These are for a checkout of e593d2c, whose networks and envs differed.
    "flattened-frames": {"env": "stored_runs:stacked_frames", "model_kwargs": {"width": 2}},
    "muon-embedding": {"env": "toy_envs:Fixed", "model": "stored_runs:Table", "model_kwargs": {}},
    "ram-id": {"env": "stored_runs:Ram-v0", **PONG},
    "large-argument": {"env": "stored_runs:maze", "env_kwargs": {"cells": np.ones((150, 150), int)}},
}


def record_a_teacher():
    import minari
    from minari.data_collector import EpisodeBuffer

    os.environ["MINARI_DATASETS_PATH"] = tempfile.mkdtemp()
    observations = np.random.default_rng(0).normal(0, 0.1, (21, 4)).astype(np.float32)
    ends = {"terminations": [False] * 19 + [True], "truncations": [False] * 20}
    episode = EpisodeBuffer(observations=observations, actions=[0, 1] * 10, rewards=[1.0] * 20, **ends)
    minari.create_dataset_from_buffers("teacher-v0", [episode], gym.make("CartPole-v1"))


def freeze(name, run_dir):
    if name == "clone":
        record_a_teacher()
    with Trainer(Config(**SMALL | RUNS[name], run_dir=run_dir)) as trainer:
        if name == "steered":
            trainer.call_envs("set_level", 7)
            trainer.state["level"] = 7
            trainer.log(level=7)
        while not trainer.done:
            trainer.step()
    for path in [run_dir / ".lock", *sorted(run_dir.glob("checkpoints/step-*"))[:-1]]:
        path.unlink()


def sample(space, random):
    """Gymnasium's own samples may change between its releases, and those of a `RandomState` never do."""
    if isinstance(space, Dict):
        return {key: sample(space[key], random) for key in sorted(space)}
    if isinstance(space, Tuple):
        return tuple(sample(part, random) for part in space)
    if isinstance(space, Discrete):
        return random.randint(space.n)
    if isinstance(space, Box) and space.dtype != np.int8:
        low, high = np.clip([space.low.astype(float), space.high.astype(float)], -3, 255)
        return random.uniform(low, high).astype(space.dtype)
    return np.ones(space.shape, np.int8)  # a mask that allows everything


def behaviour(run_dir):
    """By checkpoint and agent: over three steps, the greedy action, its log-probability, and the value."""
    found = {}
    text = Path(run_dir, "config.yaml").read_text()
    for checkpoint in ("last", "best"):
        for agent in "ab" if "toy_games:" in text else [None]:
            policy = load_policy(run_dir, checkpoint=checkpoint, agent=agent, trust_code=True)
            random, state, numbers = np.random.RandomState(0), None, []
            for _ in range(3):
                observation = sample(policy.observation_space, random)
                mask = np.ones(policy.action_space.n) if policy.expects_mask else None
                action, next_state = policy.act(observation, state, greedy=True, mask=mask)
                numbers += [*np.ravel(action).tolist(), policy.log_prob(observation, action, state, mask)]
                numbers += [] if "central_critic: true" in text else [policy.value(observation, state)]
                state = next_state
            found[f"{checkpoint} {agent or ''}".strip()] = numbers
    return found


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    sys.modules["stored_runs"] = sys.modules[__name__]
    if command == "train":
        for name in arguments[1:]:
            freeze(name, Path(arguments[0], name))
    else:
        for run_dir in arguments:
            Path(run_dir, "behaviour.json").write_text(json.dumps(behaviour(run_dir)) + "\n")
