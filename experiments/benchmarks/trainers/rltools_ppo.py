"""RLtools' PPO with its default settings, on a Gymnasium env. It is compiled on first use, and has Box actions only."""

from collections import deque
from statistics import fmean

import gymnasium as gym
from protocol import Progress, task
from rltools import PPO

_, env, seed = task()
returns: deque[float] = deque(maxlen=100)
STEPS_AN_ITERATION = 64 * 64


class Scored(gym.Wrapper):
    def reset(self, **arguments):
        self.score = 0.0
        return super().reset(**arguments)

    def step(self, action):
        result = super().step(action)
        self.score += result[1]
        if result[2] or result[3]:
            returns.append(self.score)
        return result


def make_env() -> gym.Env:
    return Scored(gym.wrappers.RescaleAction(gym.make(env), -1, 1))


limit = gym.spec(env).max_episode_steps
state = PPO(make_env, enable_evaluation=False, TOTAL_STEP_LIMIT=10**8, EPISODE_STEP_LIMIT=limit).State(seed)
progress, steps = Progress(), 0
while not state.step():
    steps += STEPS_AN_ITERATION
    progress(steps, len(returns), fmean(returns) if returns else None)
