"""The envs of the studies, each with a budget and the returns of a random and of a good policy."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym


@dataclass(frozen=True)
class Task:
    env: str
    steps: int
    random: float
    good: float
    stops: bool = False
    """Whether the run ends at `good`, and is judged by the steps that it took."""
    settings: dict[str, Any] = field(default_factory=dict)


def minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


BREAKOUT = {"env_kwargs": {"game": "breakout"}}
TASKS = {
    # Steps to a score. The budget only says when to give up.
    "cartpole-475": Task("CartPole-v1", 1_000_000, 22, 475, stops=True),
    "lander-200": Task("LunarLander-v3", 1_000_000, -180, 200, stops=True),
    "cheetah-5000": Task("HalfCheetah-v5", 4_000_000, -280, 5000, stops=True),
    "hopper-2500": Task("Hopper-v5", 3_000_000, 15, 2500, stops=True),
    "minatar-10": Task("tasks:minatar", 1_000_000, 0.4, 10, stops=True, settings=BREAKOUT),
    "pong-18": Task("PongNoFrameskip-v4", 1_500_000, -20.7, 18, stops=True),
    "breakout-300": Task("BreakoutNoFrameskip-v4", 20_000_000, 1.7, 300, stops=True),
    # The return at the end of a budget.
    "cheetah": Task("HalfCheetah-v5", 1_000_000, -280, 5800),
    "long-cheetah": Task("HalfCheetah-v5", 4_000_000, -280, 9000),
    "hopper": Task("Hopper-v5", 1_000_000, 15, 2600),
    "walker": Task("Walker2d-v5", 1_000_000, 1, 4000),
    "ant": Task("Ant-v5", 1_000_000, -50, 3300),
    "swimmer": Task("Swimmer-v5", 1_000_000, 0, 110),
    "bipedal": Task("BipedalWalker-v3", 1_000_000, -100, 270),
    "mountain-car": Task("MountainCarContinuous-v0", 300_000, -33, 85),
    "frozen-lake": Task("FrozenLake8x8-v1", 500_000, 0, 0.8),
    "minatar": Task("tasks:minatar", 2_000_000, 0.4, 25, settings=BREAKOUT),
    "sticky-pong": Task("ALE/Pong-v5", 1_500_000, -20.7, 15),
    "breakout": Task("BreakoutNoFrameskip-v4", 2_000_000, 1.7, 150),
    # Short runs, for comparing changes.
    "quick-lander": Task("LunarLander-v3", 200_000, -180, 200),
    "quick-lake": Task("FrozenLake8x8-v1", 250_000, 0, 0.8),
    "quick-minatar": Task("tasks:minatar", 300_000, 0.4, 10, settings=BREAKOUT),
    "quick-hopper": Task("Hopper-v5", 300_000, 15, 2000),
    "quick-cheetah": Task("HalfCheetah-v5", 300_000, -280, 3000),
    "quick-swimmer": Task("Swimmer-v5", 300_000, 0, 110),
}
SUITES = {"quick": [*(name for name in TASKS if name.startswith("quick-")), "mountain-car"]}
