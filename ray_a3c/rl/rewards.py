"""From the env's rewards to those that are trained on."""

import numpy as np

from ray_a3c.config import Config
from ray_a3c.models.moments import Moments, Statistics
from ray_a3c.rl.rollouts import Rollout

RETURN = "return"


class RewardScaler:
    def __init__(self, config: Config) -> None:
        self._clip, self.normalise = config.clip_rewards, config.normalize_rewards
        self._gamma = config.gamma
        self._returns = np.zeros(config.envs_per_worker)

    def scale(self, rollout: Rollout, known: Statistics) -> tuple[np.ndarray, Statistics]:
        """The rewards to train on, [T, B], and what this rollout adds to the statistics."""
        rewards = np.sign(rollout.rewards) if self._clip else rollout.rewards
        if not self.normalise or not rollout.valid.any():
            return rewards, {}
        returns = np.empty_like(rewards)
        for now, goes_on in enumerate(~rollout.restarted):
            returns[now] = self._gamma * self._returns + rewards[now]
            self._returns = returns[now] * goes_on
        new = Moments.of(returns[rollout.valid])
        # With this rollout counted, the first reward after a long silence is not divided by nearly zero.
        moments = known[RETURN] + new if RETURN in known else new
        spread = max(float(moments.variance) ** 0.5, 0.1 * abs(float(moments.mean)))  # for a constant return
        return rewards / (spread or 1.0), {RETURN: new}
