"""Envs that reuse, overwrite and retype what they are given or return, and small envs with known answers."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from ray_a3c import Config
from ray_a3c.envs.adapters.building import build_envs
from ray_a3c.envs.context import EnvContext
from ray_a3c.envs.contract import EnvCallTimer, EnvsSpec
from ray_a3c.envs.sources.source import resolve_env

RETYPES = {
    "same": lambda array: array,
    "float64": lambda array: array.astype(np.float64),
    "list": lambda array: array.tolist(),
    "tensor": torch.from_numpy,
    "tensor with a gradient": lambda array: torch.tensor(array, dtype=torch.float64, requires_grad=True),
    "strided": lambda array: np.stack([array, array], axis=-1)[..., 0],
}


def quick(env, **settings):
    defaults = {"workers": 0, "envs_per_worker": 2, "rollout_length": 8, "total_steps": 64, "max_failures": 0}
    return Config(env=env, **{**defaults, "run_dir": "run", **settings})


def open_batch(env, count=3, calls=None, max_failures=0, probe=None, **settings):
    """Envs as a worker has them, after their first reset."""
    first = EnvContext(Path("run"), "train")
    spec = EnvsSpec(first, count, np.random.default_rng(0), max_failures, 1, EnvCallTimer())
    envs = build_envs(resolve_env(Config(env=env, **settings)), spec, probe)
    for name, arguments in (calls or {}).items():
        envs.call(name, *arguments)
    envs.reset()
    return envs


def in_every_form(single):
    """By name, a callable for each adapter."""

    def vector(mode):
        return lambda num_envs: SyncVectorEnv([single] * num_envs, autoreset_mode=mode)

    return {"loop": single, **{mode.value: vector(mode) for mode in AutoresetMode}}


class Scripted(gym.Env):
    """Episodes of three steps that pay `level` each. `changes` replace parts of what it returns."""

    observation_space = Box(0, 255, (1,), np.uint8)
    action_space = Discrete(3)
    level = 1.0

    def __init__(self, **changes):
        self.changes = changes

    def set_level(self, level):
        if level < 0:
            raise ValueError("no such level")
        self.level = level

    def observe(self):
        return self.changes.get("observation", np.array([self.time], np.uint8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), dict(self.changes.get("info", {}))

    def step(self, action):
        self.time += 1
        reward = self.changes.get("reward", self.level)
        terminated = self.changes.get("terminated", self.time == 3)
        return self.observe(), reward, terminated, False, dict(self.changes.get("info", {}))


class Walk(gym.Env):
    """A well-behaved env in which every output depends on the seed and on the actions, the last one too."""

    observation_space = Dict(position=Box(-99, 99, (2,)), cells=Box(0, 9, (2, 2), np.int16))
    action_space = Dict(push=Box(-1, 1, (2,)), gear=Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(2, np.float32)
        self.push = np.zeros(2, np.float32)
        return self.look()

    def look(self):
        cells = self.np_random.integers(10, size=(2, 2), dtype=np.int16)
        info = {"action_mask": np.arange(3) != cells[0, 0] % 3, "score": float(cells.sum())}
        return {"position": self.position.copy(), "cells": cells}, info

    def step(self, action):
        self.position += self.push
        self.push = action["push"].copy()
        observation, info = self.look()
        ending = self.np_random.integers(8)
        return observation, float(self.position[0] + np.float32(action["gear"])), ending == 0, ending == 1, info


class Mischief:
    """Gives every result in buffers that it reuses, and overwrites whatever it was given or gave before."""

    def __init__(self, retype):
        self.retype = RETYPES[retype]
        self.buffers = {}
        self.info = {}
        self.kept = []

    def spoil(self, *given):
        for array in (*self.kept, *given, *self.buffers.values()):
            if isinstance(array, np.ndarray):
                array[...] = 1
        self.kept = given

    def give(self, name, value):
        if isinstance(value, dict):
            return {key: self.give(f"{name}/{key}", part) for key, part in value.items()}
        buffer = self.buffers.setdefault(name, np.array(value))
        buffer[...] = value
        return self.retype(buffer)

    def give_info(self, info):
        self.info.clear()
        self.info.update(info)
        if "action_mask" in info:
            self.info["action_mask"] = self.give("mask", info["action_mask"])
        return self.info


class Unruly:
    """A mixin for a wrapper of one env or of a vector env. Rewards and flags gain a last axis of 1."""

    def __init__(self, env, mischief):
        super().__init__(env)
        self.mischief = mischief

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options and dict(options))
        self.mischief.spoil(*(options or {}).values())
        return self.mischief.give("observation", observation), self.mischief.give_info(info)

    def step(self, action):
        observation, *numbers, info = self.env.step(action)
        self.mischief.spoil(*action.values())
        numbers = [self.mischief.give(index, np.asarray(value)[..., None]) for index, value in enumerate(numbers)]
        return self.mischief.give("observation", observation), *numbers, self.mischief.give_info(info)


class UnrulyEnv(Unruly, gym.Wrapper):
    pass


class UnrulyVector(Unruly, VectorWrapper):
    pass


class BestEntity(gym.Env):
    """Choose the entity whose first two numbers have the largest sum. There are `least` to `most` of 50."""

    observation_space = Dict(entities=Box(0, 100, (50, 3)), action_mask=MultiBinary(50))
    action_space = Discrete(50)

    def __init__(self, least=2, most=20):
        self.least, self.most = least, most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        present = np.arange(50) < self.np_random.integers(self.least, self.most + 1)
        entities = self.np_random.uniform(0, 100, (50, 3)).astype(np.float32) * present[:, None]
        self.best = entities[:, :2].sum(axis=1).argmax()
        self.seen = {"entities": entities, "action_mask": present.astype(np.int8)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.best), True, False, {}
