"""What a trainer is told, and how it answers. RLlib's environment has no ray_a3c, so this needs none."""

import json
import math
import sys
import time
from pathlib import Path

MARK = "progress: "
RL_GAMES = Path(__file__).absolute().parents[3] / ".venv-rl-games"


def task() -> tuple[str, str, int]:
    """The variant of this trainer, the env and the seed."""
    variant, env, seed = sys.argv[1:]
    return variant, env, int(seed)


def is_atari(env: str) -> bool:
    return "NoFrameskip" in env


class Progress:
    """Create it as training begins, and call it after updates. The benchmark ends the process."""

    def __init__(self, interval: float = 0.1) -> None:
        self._interval = interval
        self._began, self._due = time.perf_counter(), 0.0

    def __call__(self, steps: int, episodes: int, return_mean: float | None, seconds: float | None = None) -> None:
        if (now := time.perf_counter()) >= self._due:
            self._due = now + self._interval
            score = None if return_mean is None or math.isnan(return_mean) else float(return_mean)
            print(MARK + json.dumps([seconds or now - self._began, int(steps), int(episodes), score]), flush=True)
