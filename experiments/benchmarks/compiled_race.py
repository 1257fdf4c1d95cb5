"""ray_a3c against the peers that compile their training: Rejax, SBX and RLtools, and beside Stable-Baselines3.

They run in turns on the same cores. The first run installs them in .venv-compiled. RLtools needs a C++ compiler.
"""

import argparse
import math
import sys
from pathlib import Path
from statistics import median

from measuring import machine, print_table
from timed_runs import Point, install_peers, timed_run

PEERS = Path(__file__).absolute().parents[2] / ".venv-compiled"
PACKAGES = ["rejax==0.1.3", "gymnax==0.0.9", "sbx-rl", "rltools"]  # that Rejax fails on gymnax 1
SCORES = {"CartPole-v1": 475, "Pendulum-v1": -200}
TRAINERS = {
    "ray_a3c": "ours:preset",
    "Rejax PPO": "rejax_ppo",
    "SBX PPO": "sb3:sbx",
    "SB3 PPO": "sb3:ppo",
    "RLtools PPO": "rltools_ppo",
}


def race(name: str, env: str, seed: int, limit: float) -> tuple[float, float]:
    """The seconds from the first report to the score, infinite if over `limit`, and those before, as for compiling."""

    def finished(points: list[Point]) -> bool:
        return points[-1].reaches(SCORES[env]) or points[-1].seconds > limit

    python = sys.executable if name == "ray_a3c" else str(PEERS / "bin/python")
    timed = timed_run(python, TRAINERS[name], env, seed, finished)
    point = timed.reaching(SCORES[env])
    print(f"{name}, {env}, seed {seed}: {timed.points[-1]}", file=sys.stderr)
    return point.seconds - timed.points[0].seconds if point else math.inf, timed.start_up


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=SCORES, default=list(SCORES))
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--limit", type=float, default=20, help="The most seconds that each may train.")
    parser.add_argument("--install-only", action="store_true", help="To do the rest with no network.")
    arguments = parser.parse_args()
    install_peers(PEERS, PACKAGES)
    if arguments.install_only:
        sys.exit()
    print(machine())
    for env in arguments.envs:
        names = [name for name in arguments.trainers if (name, env) != ("RLtools PPO", "CartPole-v1")]
        by_seed = [[race(name, env, seed, arguments.limit) for name in names] for seed in arguments.seeds]
        rows = []
        for name, results in zip(names, zip(*by_seed, strict=True), strict=True):
            training = [seconds for seconds, _ in results]
            medians = median(training), median(map(sum, results))
            rows.append([name, ", ".join(f"{each:.1f}" for each in training), *(f"{each:.1f}" for each in medians)])
        print_table([f"{env} to {SCORES[env]}", "Seconds of training, by seed", "Median", "With start-up"], rows)
