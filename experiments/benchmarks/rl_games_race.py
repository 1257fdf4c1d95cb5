"""ray_a3c against rl_games with EnvPool, on the same cores, one after the other.

ray_a3c trains Pong to +18, or HalfCheetah for 1M steps, and rl_games then trains for as long.
rl_games pins an older psutil, so the first run installs it without its dependencies, in .venv-rl-games.
"""

import argparse
import subprocess
import sys

from measuring import PONG, machine, print_table
from timed_runs import Point, TimedRun, as_long_as, timed_run
from trainers.protocol import RL_GAMES

CHEETAH = "HalfCheetah-v5"


def install_rl_games() -> None:
    if not (RL_GAMES / "rl_games").exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(RL_GAMES)]
        subprocess.run([*pip, "rl-games==1.6.5", "setproctitle", "watchdog"], check=True)


def race(env: str, seed: int) -> dict[str, TimedRun]:
    def finished(points: list[Point]) -> bool:
        return points[-1].steps >= 10**6 or (env == PONG and points[-1].reaches(18))

    ours = timed_run(sys.executable, "ours:million-steps", env, seed, finished)
    return {"ray_a3c": ours, "rl_games": timed_run(sys.executable, "rl_games_ppo", env, seed, as_long_as(ours))}


def row(timed: TimedRun) -> list[str]:
    last = timed.points[-1]
    score = "no episode" if last.return_mean is None else f"{last.return_mean:,.1f}"
    return [f"{last.seconds:.0f}", f"{last.steps:,}", f"{timed.speed:,.0f}", score]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=[CHEETAH, PONG], default=[CHEETAH, PONG])
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--install-only", action="store_true", help="To do the rest with no network.")
    arguments = parser.parse_args()
    install_rl_games()
    if arguments.install_only:
        sys.exit()
    print(machine())
    for env in arguments.envs:
        races = {seed: race(env, seed) for seed in arguments.seeds}
        rows = [[name, str(seed), *row(timed)] for seed, runs in races.items() for name, timed in runs.items()]
        print_table([env, "Seed", "Seconds", "Steps", "Steps/s", "Return"], rows)
