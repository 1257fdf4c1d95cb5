"""Train multi-agent envs with default settings, in this process, and judge each result by something other than itself.

The `speed` task compares Connect Four's training with its bare env, and `survey` tries every env of PettingZoo's.
"""

import argparse
import functools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pettingzoo
import yaml
from measuring import print_table, ratio
from pettingzoo.utils.wrappers import BaseParallelWrapper

from ray_a3c import Config, ConfigError, Trainer, evaluate, load_policy, train

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from toy_games import kuhn_exploitability

LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
Board = tuple[int, ...]
"""Tic-tac-toe, with 1 for the player to move and -1 for the other."""


def after(board: Board, cell: int) -> Board:
    return tuple(-1 if index == cell else -mark for index, mark in enumerate(board))


@functools.cache
def minimax(board: Board) -> tuple[int, list[int]]:
    """The value for the player to move, and the moves that keep it."""
    if any(all(board[cell] == -1 for cell in line) for line in LINES):
        return -1, []
    values = {cell: -minimax(after(board, cell))[0] for cell in range(9) if not board[cell]}
    best = max(values.values(), default=0)
    return best, [cell for cell, value in values.items() if value == best]


def chance_of_losing(policy: Any, moves_first: bool) -> float:
    """Exactly, for greedy play against minimax with its ties broken at random."""

    @functools.cache
    def chance(board: Board, own_turn: bool) -> float:
        value, best = minimax(board)
        if not best:
            return float(own_turn and value < 0)
        if not own_turn:
            return float(np.mean([chance(after(board, cell), True) for cell in best]))
        grid = np.reshape(board, (3, 3))
        observation = {"observation": np.stack([grid == 1, grid == -1], axis=2), "action_mask": grid.ravel() == 0}
        return chance(after(board, policy.act(observation, greedy=True)[0]), False)

    return chance((0,) * 9, moves_first)


def win_or_block(observation: dict[str, np.ndarray], mask: np.ndarray) -> int:
    """Connect Four: complete a row of one's own, or else the other's, or else move at random."""
    planes = observation["observation"]
    legal = np.flatnonzero(mask)
    for plane in (planes[..., 0], planes[..., 1]):
        padded = np.pad(plane, 3)
        for column in np.random.permutation(legal):
            row = 5 - planes[:, column].sum()
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
                line = [step == 0 or padded[3 + row + step * down, 3 + column + step * right] for step in range(-3, 4)]
                if any(all(line[start : start + 4]) for start in range(4)):
                    return column
    return np.random.choice(legal)


class Silenced(BaseParallelWrapper):
    def step(self, actions: dict[str, Any]) -> Any:
        return self.env.step({**actions, "speaker_0": 0})


def judge_tic_tac_toe(run_dir: Path) -> dict[str, float]:
    seats = {"player_1": True, "player_2": False}
    return {f"{agent} loses": chance_of_losing(load_policy(run_dir, agent=agent), seats[agent]) for agent in seats}


def judge_connect_four(run_dir: Path) -> dict[str, Any]:
    return {
        f"wins over {name}, {'greedy' if greedy else 'sampling'}": result.wins and result.wins / len(result.returns)
        for name, opponent in (("random", "random"), ("win_or_block", win_or_block))
        for greedy in (False, True)
        for result in [evaluate(run_dir, 400, opponent=opponent, greedy=greedy)]
    }


def judge_kuhn(run_dir: Path) -> dict[str, float]:
    policies = {agent: load_policy(run_dir, agent=agent) for agent in "ab"}
    return {"exploitability": kuhn_exploitability(lambda agent, seen: policies[agent].probabilities(seen)[1])}


def judge_return(run_dir: Path) -> dict[str, float]:
    still = evaluate(run_dir, 200, policy=lambda observation, mask: 0)
    return {"return": evaluate(run_dir, 200).return_mean, "standing still": still.return_mean}


SPREAD = {"env": "mpe/simple_spread-v4", "total_steps": 6_000_000}
SPEAKER = {"env": "mpe/simple_speaker_listener-v4"}
TASKS = {
    "tic-tac-toe": ({"env": "classic/tictactoe-v3"}, judge_tic_tac_toe),
    "connect-four": ({"env": "classic/connect_four-v3", "total_steps": 3_000_000}, judge_connect_four),
    "kuhn": ({"env": "toy_games:Kuhn"}, judge_kuhn),
    "spread": (SPREAD, judge_return),
    "spread-central": (SPREAD | {"central_critic": True}, judge_return),
    "speaker": (SPEAKER, judge_return),
    "speaker-silenced": (SPEAKER | {"wrappers": ["games:Silenced"]}, judge_return),
}


def bare_speed(seconds: float) -> float:
    """Moves a second in PettingZoo's own loop, with random legal actions."""
    env = pettingzoo.make("aec", "classic/connect_four-v3")
    moves, started = 0, time.perf_counter()
    while time.perf_counter() < started + seconds:
        env.reset()
        for agent in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            done = terminated or truncated
            env.step(None if done else env.action_space(agent).sample(observation["action_mask"]))
            moves += not done
    return moves / (time.perf_counter() - started)


def speed(folder: Path) -> None:
    config = Config(env="classic/connect_four-v3", workers=0, report_steps=1024, run_dir=folder / "speed")
    with Trainer(config) as trainer:
        while trainer.step()["env_steps"] < 5000:
            pass
        row = ratio(40, lambda: trainer.step()["steps_per_second"], lambda: bare_speed(0.3))
    print_table(["Steps/s in training", "Bare", "Ratio"], [row])


def survey(folder: Path) -> None:
    import mpe2  # noqa: F401

    for number, name in enumerate(sorted(name for name in pettingzoo.aec_registry if not name.startswith("atari/"))):
        try:
            small = {"workers": 0, "envs_per_worker": 2, "rollout_length": 8, "epochs": 1}
            with Trainer(Config(env=name, report_steps=1, run_dir=folder / str(number), **small)) as trainer:
                while trainer.step()["updates"] < 3:
                    pass
            result = evaluate(trainer.run_dir, 2, max_steps=200)
            print(f"{name}: {trainer.summary['env_restarts']} faults, return {result.return_mean:.3g}", flush=True)
        except ConfigError as error:
            print(f"{name}: refused: {error}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=[*TASKS, "speed", "survey"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--set", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep the runs here.")
    arguments = parser.parse_args()
    changes = {name: yaml.safe_load(value) for name, value in arguments.set}
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        for task in arguments.tasks:
            if task not in TASKS:
                {"speed": speed, "survey": survey}[task](folder)
                continue
            settings, judge = TASKS[task]
            for seed in arguments.seeds:
                config = Config(**{"workers": 0, **settings, **changes}, seed=seed, run_dir=folder / f"{task}-{seed}")
                result = judge(train(config, resume=True).run_dir)
                print(json.dumps({"task": task, "seed": seed, **changes, **result}, default=float), flush=True)


if __name__ == "__main__":
    main()
