"""Train on an env of your own that has an action mask, and compare the policy with random play."""

import gymnasium as gym
import numpy as np

from ray_a3c import Config, evaluate, train


class Knapsack(gym.Env):
    """Take three of six items, whose values are drawn anew in each episode. An item can be taken only once."""

    observation_space = gym.spaces.Box(0, 1, (6,))
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values = self.np_random.random(6, np.float32)
        self.free = np.ones(6, bool)
        return self.values, {"action_mask": self.free}

    def step(self, action):
        self.free[action] = False
        is_full = self.free.sum() == 3
        return self.values, self.values[action], is_full, False, {"action_mask": self.free}


# workers=0 trains in this process, where a debugger works. Leave it out to use every core that helps.
run_dir = train(Config(env=Knapsack, workers=0, total_steps=30_000)).run_dir

trained = evaluate(run_dir, 200, greedy=True, env=Knapsack)
gain = trained.difference(evaluate(run_dir, 200, policy="random", env=Knapsack))
print(f"The policy earns {gain.mean:.2f} more than random play (95% interval: {gain.low:.2f} to {gain.high:.2f}).")
