"""A shop's stock of one product, and the (s, S) rule that a policy has to beat. docs/steering.md has the commands.

Run as a script, this searches for the rule's best s and S, on the very years on which it is then compared.
"""

import functools
import itertools
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

YEARS = {"train": range(1000), "validation": range(1000, 1100), "test": range(1100, 1200)}
DAYS = 56
LEAD_DAYS = 2
FORECAST_DAYS = 5
CASE = 5
"""Orders are whole cases of this many units."""
MAX_CASES = 12
CAPACITY = 90
MARGIN = 1.0
HOLDING_COST = 0.08
ORDER_COST = 4.0
WEEKDAY_MEANS = (4, 4, 4, 5, 9, 13, 3)
REORDER_POINT = 24
ORDER_UP_TO = 51


@functools.cache
def history(year: int) -> tuple[list[float], list[int]]:
    """Each day's forecast, which knows the weekday and the promotions, and its demand."""
    random = np.random.default_rng(year)
    promoted = random.random(364) < 0.1
    forecasts = np.resize(WEEKDAY_MEANS, 364) * np.where(promoted, 3.0, 1.0)
    return forecasts.tolist(), random.poisson(forecasts).tolist()


class Inventory(gym.Env):
    """Each day, order some cases, which arrive two days later. Demand that finds no stock is lost."""

    observation_space = Dict(
        stock=Box(0, CAPACITY, (1,)), on_order=Box(0, CAPACITY, (LEAD_DAYS,)), forecast=Box(0, 50, (FORECAST_DAYS,))
    )
    action_space = Discrete(MAX_CASES + 1)

    def __init__(self, demand: str = "train") -> None:
        self._years = YEARS[demand]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._forecasts, self._demands = history(self._years[self.np_random.integers(len(self._years))])
        self._day = int(self.np_random.integers(364 - DAYS - FORECAST_DAYS))
        self._last_day = self._day + DAYS
        self._stock = 20
        self._on_order = [0] * LEAD_DAYS
        self._sold = 0
        self._wanted = 0
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._stock += self._on_order.pop(0)
        self._on_order.append(CASE * int(action))
        demand = self._demands[self._day]
        sold = min(self._stock, demand)
        self._stock -= sold
        self._sold += sold
        self._wanted += demand
        self._day += 1
        profit = MARGIN * sold - HOLDING_COST * self._stock - ORDER_COST * bool(action)
        observation, info = self._observe()
        info["fill_rate"] = self._sold / max(self._wanted, 1)
        return observation, profit, False, self._day == self._last_day, info

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observation = {
            "stock": np.array([self._stock], np.float32),
            "on_order": np.array(self._on_order, np.float32),
            "forecast": np.array(self._forecasts[self._day : self._day + FORECAST_DAYS], np.float32),
        }
        room = CAPACITY - self._stock - sum(self._on_order)
        return observation, {"action_mask": CASE * np.arange(MAX_CASES + 1) <= room}


def rule(observation: Any, mask: np.ndarray, s: int = REORDER_POINT, up_to: int = ORDER_UP_TO) -> int:
    """When the stock and the open orders come to s or less, order up to S."""
    position = float(observation["stock"][0] + sum(observation["on_order"]))
    return min(round((up_to - position) / CASE), int(mask.sum()) - 1) if position <= s else 0


def mean_profit(s: int, up_to: int, episodes: int) -> float:
    env = Inventory("test")
    profits = []
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        profits.append(0.0)
        for _ in range(DAYS):
            observation, profit, _, _, info = env.step(rule(observation, info["action_mask"], s, up_to))
            profits[-1] += profit
    return fmean(profits)


if __name__ == "__main__":
    pairs = [(s, up_to) for s, up_to in itertools.product(range(6, 44, 2), range(24, 70, 3)) if s < up_to]
    finalists = sorted(pairs, key=lambda pair: -mean_profit(*pair, episodes=20))[:12]
    profit, s, up_to = max((mean_profit(*pair, episodes=400), *pair) for pair in finalists)
    print(f"s = {s} and S = {up_to} earn {profit:.1f} in {DAYS} days.")
