"""ray_a3c beside Stable-Baselines3, RLlib and the bare env: one after another, on the same cores.

RLlib pins an older Gymnasium, so the first run installs it in an environment of its own, .venv-rllib.
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from measuring import PONG, machine, print_table
from timed_runs import Point, TimedRun, as_long_as, install_peers, timed_run

CARTPOLE = "CartPole-v1"
OURS, BARE, BARE_RAY = "ray_a3c", "Bare env", "Bare Ray and torch"
ONE_EPOCH, AS_SB3 = "ray_a3c, one epoch", "ray_a3c, set as SB3 A2C"
PEERS = {"SB3 A2C": "sb3:a2c", "SB3 PPO": "sb3:ppo", "RLlib APPO": "appo"}
TRAINERS = {
    BARE: "bare_env",
    OURS: "ours:preset",
    "ray_a3c, 64 envs a worker": "ours:64-envs",
    ONE_EPOCH: "ours:one-epoch",
    AS_SB3: "ours:as-sb3",
    **PEERS,
    BARE_RAY: "bare_ray",
}
RLLIB = Path(__file__).absolute().parents[2] / ".venv-rllib"
Results = dict[str, list[TimedRun]]


def install_rllib() -> None:
    torch = f"torch=={version('torch').partition('+')[0]}"
    install_peers(RLLIB, [torch], [f"ray[rllib]=={version('ray')}", "ale-py", "opencv-python-headless"])


def run(name: str, env: str, seed: int, enough: Callable[[list[Point]], bool]) -> TimedRun:
    python = str(RLLIB / "bin/python") if TRAINERS[name] == "appo" else sys.executable
    timed = timed_run(python, TRAINERS[name], env, seed, enough)
    print(f"{name}, {env}, seed {seed}: {timed.start_up:.1f} s to start, then {timed.points[-1]}", file=sys.stderr)
    return timed


def lasting(seconds: float) -> Callable[[list[Point]], bool]:
    return lambda points: points[-1].seconds - points[0].seconds >= seconds


def cartpole(seeds: list[int]) -> Results:
    """Each trains to 475, or for a minute. Seeds are the outer loop, so that a drift in speed hits all alike."""

    def solved(points: list[Point]) -> bool:
        return lasting(60)(points) or (lasting(5)(points) and any(point.reaches(475) for point in points))

    stops = {
        BARE: lasting(2),
        BARE_RAY: bool,
        **dict.fromkeys([OURS, "ray_a3c, 64 envs a worker", *PEERS], solved),
    }
    runs: Results = {name: [] for name in stops}
    for seed in seeds:
        for name, enough in stops.items():
            runs[name].append(run(name, CARTPOLE, seed, enough))
    return runs


def pong(seed: int, longest: float) -> Results:
    """ray_a3c trains to +18, or for `longest` seconds, and each peer for as long. The rest run for 20 seconds."""
    runs = {OURS: run(OURS, PONG, seed, lambda points: points[-1].reaches(18) or lasting(longest)(points))}
    for name in (BARE, ONE_EPOCH, AS_SB3):
        runs[name] = run(name, PONG, seed, lasting(20))
    for name in PEERS:
        runs[name] = run(name, PONG, seed, as_long_as(runs[OURS]))
    return {name: [runs[name]] for name in TRAINERS if name in runs}


def print_results(env: str, score: float, results: Results) -> None:
    speeds = {name: median(timed.speed for timed in runs) for name, runs in results.items() if runs[0].points[1:]}
    rows = []
    for name, runs in results.items():
        row = [name, "", "", f"{median(timed.start_up for timed in runs):.1f}"]
        if name in speeds:
            row[1:3] = f"{speeds[name]:,.0f}", f"{speeds[name] / max(speeds[peer] for peer in PEERS):.2f}"
        learns = name not in (BARE, BARE_RAY)
        row += [f"{max(timed.memory for timed in runs):.2f}" if learns else ""]
        rows.append([*row, ", ".join(outcome(timed, score) for timed in runs) if learns else ""])
    print_table([env, "Steps/s", "Over the fastest peer", "Start-up, s", "PSS, GB", f"Training to {score:g}"], rows)


def outcome(timed: TimedRun, score: float) -> str:
    if point := timed.reaching(score):
        return f"{point.seconds:.1f} s ({point.steps / 1000:.0f}k)"
    scored = [point for point in timed.points if point.return_mean is not None]  # RLlib gives one only now and then
    return f"{scored[-1].return_mean:.1f} after {scored[-1].seconds:.0f} s" if scored else "no episode"


def draw(env: str, results: Results, path: Path) -> None:
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, name in enumerate([OURS, *PEERS]):
        for index, timed in enumerate(results[name]):
            curve = [(point.seconds, point.return_mean) for point in timed.points if point.return_mean is not None]
            axes.plot(*zip(*curve, strict=True), color=f"C{colour}", label=None if index else name)
    axes.set(title=env, xlabel="seconds of training", ylabel="mean return, last 100 episodes")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def publish(env: str, score: float, results: Results, folder: Path) -> None:
    (folder / f"{env}.json").write_text(json.dumps(results, default=asdict))
    print_results(env, score, results)
    draw(env, results, folder / f"{env}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=[CARTPOLE, PONG], default=[CARTPOLE, PONG])
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5], help="Pong takes the first.")
    parser.add_argument("--race-seconds", type=float, default=1080, help="On Pong, the most that each may train.")
    parser.add_argument("--no-race", dest="race_seconds", action="store_const", const=20, help="--race-seconds 20")
    parser.add_argument("--install-only", action="store_true", help="To do the rest with no network.")
    parser.add_argument("--output", type=Path, default=Path("runs/benchmark"), help="For the plots and the points.")
    arguments = parser.parse_args()
    install_rllib()
    if not arguments.install_only:
        arguments.output.mkdir(parents=True, exist_ok=True)
        print(machine())
        if CARTPOLE in arguments.envs:
            publish(CARTPOLE, 475, cartpole(arguments.seeds), arguments.output)
        if PONG in arguments.envs:
            publish(PONG, 18, pong(arguments.seeds[0], arguments.race_seconds), arguments.output)
