"""Small envs whose right answers are known."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from ray_a3c import env_context


def note(folder, **facts):
    """Append to a log that every process shares."""
    with open(Path(folder) / "notes.jsonl", "a") as file:
        file.write(json.dumps({"pid": os.getpid(), "time": time.time(), **facts}) + "\n")


def notes(folder, event=None):
    path = Path(folder) / "notes.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


class Fixed(gym.Env):
    """Episodes of `length` steps that pay `reward` a step. The observation is the step's number."""

    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, length=3, reward=1.0, ending="terminated"):
        self.length, self.reward, self.ending = length, reward, ending

    def observe(self):
        return np.array([self.time], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time >= self.length
        return (
            self.observe(),
            self.reward,
            over and self.ending != "truncated",
            over and self.ending != "terminated",
            {},
        )


def register_with_every_adapter(name, kind):
    """Gymnasium's own vector env stands for a native one, in each of its ways to reset."""
    gym.register(f"{name}-v0", kind)
    for mode in AutoresetMode:

        def vector(num_envs, mode=mode, **kwargs):
            return SyncVectorEnv([lambda: kind(**kwargs)] * num_envs, autoreset_mode=mode)

        gym.register(f"{name}{mode.value}-v0", kind, vector_entry_point=vector)
    return [f"{name}-v0", *(f"{name}{mode.value}-v0" for mode in AutoresetMode)]


FIXED_IDS = register_with_every_adapter("Fixed", Fixed)


class Witness(Fixed):
    """Writes down its life, and if asked every step."""

    observation_space = Box(-np.inf, np.inf, (3,))

    def __init__(self, folder, steps=False, close_seconds=0, step_seconds=0, **kwargs):
        super().__init__(**kwargs)
        self.folder, self.steps, self.index = folder, steps, env_context().index
        self.close_seconds, self.step_seconds = close_seconds, step_seconds
        threads = sys.modules["torch"].get_num_threads()
        self.note("built", threads=threads, role=env_context().role, run_dir=str(env_context().run_dir))

    def note(self, event, **facts):
        note(self.folder, event=event, index=self.index, **facts)

    def observe(self):
        self.seen = self.np_random.normal(size=3).astype(np.float32)
        return self.seen

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.note("seeded", seed=seed)
        return super().reset(seed=seed)

    def step(self, action):
        time.sleep(self.step_seconds)
        before = self.seen
        after, reward, terminated, truncated, info = super().step(action)
        reward *= float(action) + float(before[0])
        if self.steps:
            facts = {"before": before.tolist(), "action": int(action), "reward": reward, "after": after.tolist()}
            self.note("step", **facts, ended=terminated or truncated)
        return after, reward, terminated, truncated, info

    def close(self):
        self.note("closing")
        time.sleep(self.close_seconds)
        self.note("closed")


class Faulty(Witness):
    """Env `culprit` goes wrong in `call`, the first `times` times that it is built. In `step`, at step `at`."""

    def __init__(self, folder, fault, call="step", at=5, times=1, culprit=0, **kwargs):
        super().__init__(folder, **kwargs)
        self.fault, self.call, self.at, self.times, self.culprit, self.age = fault, call, at, times, culprit, 0
        self.maybe_fail("constructor")

    def reset(self, *, seed=None, options=None):
        self.maybe_fail("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.age += 1
        result = list(super().step(action))
        match self.maybe_fail("step") if self.age == self.at else None:
            case "nan":
                result[0] = result[0] * np.nan
            case "infinite reward":
                result[1] = np.inf
            case "shape":
                result[0] = result[0][:1]
        return tuple(result)

    def maybe_fail(self, call):
        if call != self.call or self.index != self.culprit or len(notes(self.folder, "fault")) >= self.times:
            return None
        self.note("fault")
        match self.fault:
            case "raise":
                raise RuntimeError("the simulator fell over")
            case "hang":
                time.sleep(3600)
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
            case "exit":
                for detached in (False, True):
                    child = subprocess.Popen(["sleep", "3600"], start_new_session=detached)
                    self.note("child", child=child.pid)
                os._exit(1)
        return self.fault


class Jittery(Fixed):
    """Takes an uneven time, and draws from numpy's global generator."""

    def observe(self):
        time.sleep(random.SystemRandom().random() * 0.002)
        return np.random.normal(size=1).astype(np.float32)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action) + np.random.normal(), *rest


class Uneven(Fixed):
    """Takes an uneven time, and draws from its own generator."""

    def observe(self):
        time.sleep(random.SystemRandom().random() * 0.001)
        return self.np_random.normal(size=1).astype(np.float32)


class Offset(Fixed):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def observe(self):
        return np.array([self.np_random.normal(1000, 5), 7.0])


class Chatty(Fixed):
    def step(self, action):
        print("x" * 10_000)
        return super().step(action)


class Cue(gym.Env):
    """A cue at step 0, and after `delay` steps or one more, so that envs drift apart, the question."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), 3 + self.np_random.integers(2)
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.left -= 1
        over = self.left < 0
        return np.array([0, self.left == 0], np.float32), float(over and action == self.cue), bool(over), False, {}


class Dot(gym.Env):
    """Name the quarter of the picture that the dot is in."""

    observation_space = Box(0, 255, (1, 16, 16), np.uint8)
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.choice([1, 2, 3, 4, 5, 9, 10, 11, 12, 13], size=2)
        self.picture, self.quarter = np.zeros((1, 16, 16), np.uint8), 2 * (row // 8) + column // 8
        self.picture[0, row : row + 2, column : column + 2] = 255
        return self.picture, {}

    def step(self, action):
        return self.picture, float(action == self.quarter), True, False, {}


class Anything(gym.Env):
    """Any spaces. It pays for nothing, and insists that every action is inside its space and its mask."""

    def __init__(self, observation_space, action_space, mask=None, reward=1.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.info, self.reward, self.actions = {} if mask is None else {"action_mask": mask}, reward, []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.time += 1
        return self.observation_space.sample(), self.reward * self.time, False, self.time == 5, self.info


def unpaid(env):
    return gym.wrappers.TransformReward(env, lambda _: 0.0)


class Aim(gym.Env):
    """Four times over, name the side that a dot is on. `hits` is the share of right answers."""

    def __init__(self, scale=1.0, shift=0.0, pay=1.0, wild="", extra="", bounds=None, offset=0.0, limit=False):
        vars(self).update(scale=scale, shift=shift, pay=pay, wild=wild, extra=extra, bounds=bounds)
        self.offset, self.limit, self.steps, self.index = offset, limit, 0, env_context().index
        self.observation_space = Box(-np.inf, np.inf, (2 + bool(extra),))
        self.action_space = Discrete(2) if bounds is None else Box(*bounds, (1,))

    def observe(self):
        self.dot = self.np_random.normal(size=2)
        seen = self.dot * self.scale + self.shift
        if self.wild == "observation" and self.np_random.random() < 1e-3:
            seen[0] = 1e6
        extra = {"": [], "constant": [7.3], "noise": [self.np_random.normal(0, 1000)]}[self.extra]
        return np.float32([*seen, *extra])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hits = []
        return self.observe(), {}

    def step(self, action):
        side = action == 1 if self.bounds is None else action[0] > np.mean(self.bounds)
        self.hits.append(side == (self.dot.sum() > 0))
        reward = self.pay * self.hits[-1] + self.offset
        self.steps += 1
        if self.wild == "reward" and self.steps == 100 and self.index == 0:
            reward = 1e6
        ended = len(self.hits) == 4
        return self.observe(), reward, ended and not self.limit, ended and self.limit, {"hits": np.mean(self.hits)}
