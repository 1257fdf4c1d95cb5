"""ray_a3c beside Stable-Baselines3, RLlib and the bare env: one after another, on the same cores.

RLlib pins an older Gymnasium, so the first run installs it in an environment of its own, .venv-rllib.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

from heats import Heat, Point, run_heat
from matplotlib.figure import Figure
from measuring import PONG, machine, print_table

CARTPOLE = "CartPole-v1"
OURS, BARE, BARE_RAY = "ray_a3c", "Bare env", "Bare Ray and torch"
ONE_PASS, AS_SB3 = "ray_a3c, one pass", "ray_a3c, set as SB3 A2C"
PEERS = {"SB3 A2C": "sb3:a2c", "SB3 PPO": "sb3:ppo", "RLlib APPO": "appo"}
CONTESTANTS = {
    BARE: "bare_env",
    OURS: "ours:preset",
    "ray_a3c, 64 envs a worker": "ours:64-envs",
    ONE_PASS: "ours:one-pass",
    AS_SB3: "ours:as-sb3",
    **PEERS,
    BARE_RAY: "bare_ray",
}
RLLIB = Path(__file__).absolute().parent.parent / ".venv-rllib"
Heats = dict[str, list[Heat]]


def install_rllib() -> None:
    if not (RLLIB / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", RLLIB], check=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        for packages in ([torch], [f"ray[rllib]=={version('ray')}", "ale-py", "opencv-python-headless"]):
            subprocess.run([RLLIB / "bin/pip", "install", "--quiet", *packages], check=True)
        (RLLIB / "installed").touch()


def run(name: str, env: str, seed: int, enough: Callable[[list[Point]], bool]) -> Heat:
    python = str(RLLIB / "bin/python") if CONTESTANTS[name] == "appo" else sys.executable
    heat = run_heat(python, CONTESTANTS[name], env, seed, enough)
    print(f"{name}, {env}, seed {seed}: {heat.start_up:.1f} s to start, then {heat.points[-1]}", file=sys.stderr)
    return heat


def lasting(seconds: float) -> Callable[[list[Point]], bool]:
    return lambda points: points[-1].seconds - points[0].seconds >= seconds


def cartpole(seeds: list[int]) -> Heats:
    """Each trains to 475, or for a minute. Seeds are the outer loop, so that a drift in speed hits all alike."""

    def solved(points: list[Point]) -> bool:
        return lasting(60)(points) or (lasting(5)(points) and any(point.reaches(475) for point in points))

    stops = {
        BARE: lasting(2),
        BARE_RAY: bool,
        **dict.fromkeys([OURS, "ray_a3c, 64 envs a worker", *PEERS], solved),
    }
    heats: Heats = {name: [] for name in stops}
    for seed in seeds:
        for name, enough in stops.items():
            heats[name].append(run(name, CARTPOLE, seed, enough))
    return heats


def pong(seed: int, longest: float) -> Heats:
    """ray_a3c trains to +18, or for `longest` seconds, and each peer for as long. The rest run for 20 seconds."""
    heats = {OURS: run(OURS, PONG, seed, lambda points: points[-1].reaches(18) or lasting(longest)(points))}
    seconds = heats[OURS].points[-1].seconds
    for name in (BARE, ONE_PASS, AS_SB3):
        heats[name] = run(name, PONG, seed, lasting(20))
    for name in PEERS:
        heats[name] = run(name, PONG, seed, lambda points: len(points) > 1 and points[-1].seconds >= seconds)
    return {name: [heats[name]] for name in CONTESTANTS if name in heats}


def print_results(env: str, score: float, results: Heats) -> None:
    speeds = {name: median(heat.speed for heat in heats) for name, heats in results.items() if heats[0].points[1:]}
    rows = []
    for name, heats in results.items():
        row = [name, "", "", f"{median(heat.start_up for heat in heats):.1f}"]
        if name in speeds:
            row[1:3] = f"{speeds[name]:,.0f}", f"{speeds[name] / max(speeds[peer] for peer in PEERS):.2f}"
        learns = name not in (BARE, BARE_RAY)
        row += [f"{max(heat.memory for heat in heats):.2f}" if learns else ""]
        rows.append([*row, ", ".join(outcome(heat, score) for heat in heats) if learns else ""])
    print_table([env, "Steps/s", "Over the fastest peer", "Start-up, s", "PSS, GB", f"Training to {score:g}"], rows)


def outcome(heat: Heat, score: float) -> str:
    if point := heat.reaching(score):
        return f"{point.seconds:.1f} s ({point.steps / 1000:.0f}k)"
    scored = [point for point in heat.points if point.return_mean is not None]  # RLlib gives one only now and then
    return f"{scored[-1].return_mean:.1f} after {scored[-1].seconds:.0f} s" if scored else "no episode"


def draw(env: str, results: Heats, path: Path) -> None:
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, name in enumerate([OURS, *PEERS]):
        for index, heat in enumerate(results[name]):
            curve = [(point.seconds, point.return_mean) for point in heat.points if point.return_mean is not None]
            axes.plot(*zip(*curve, strict=True), color=f"C{colour}", label=None if index else name)
    axes.set(title=env, xlabel="seconds of training", ylabel="mean return, last 100 episodes")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def publish(env: str, score: float, results: Heats, folder: Path) -> None:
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
