"""Train a Hopper teacher, record it, and train on from its clone. Needs the mujoco and minari extras."""

import argparse
import math
import os
from pathlib import Path
from statistics import fmean

import minari
import numpy as np
from measuring import machine, print_table
from minari.data_collector import EpisodeBuffer

from ray_a3c import Config, evaluate, load_policy, make_env, train

DATASET = "hopper/teacher-v0"
FIRST_REPORTS = 6


def record(teacher: Path, episodes: int) -> None:
    policy = load_policy(teacher, seed=0)
    env = make_env(teacher)
    buffers = []
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        observations = [observation]
        steps = []
        while not steps or not any(steps[-1][2:]):
            action, _ = policy.act(observation)
            observation, reward, terminated, truncated, _ = env.step(action)
            observations.append(observation)
            steps.append((action, reward, terminated, truncated))
        columns = map(np.array, zip(*steps, strict=True))
        fields = dict(zip(("actions", "rewards", "terminations", "truncations"), columns, strict=True))
        buffers.append(EpisodeBuffer(observations=np.array(observations), **fields))
    minari.create_dataset_from_buffers(
        DATASET, buffers, observation_space=env.observation_space, action_space=env.action_space
    )


def mean_returns(config: Config) -> list[float]:
    reports = []
    train(config, [reports.append])
    return [report["return_mean"] or math.nan for report in reports]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/hopper-clone"), help="A teacher here is used again.")
    parser.add_argument("--episodes", type=int, default=50, help="To record.")
    parser.add_argument("--seed", type=int, default=1, help="The student's.")
    parser.add_argument("--steps", type=int, default=1_000_000, help="The student's.")
    arguments = parser.parse_args()
    os.environ["MINARI_DATASETS_PATH"] = str(arguments.folder.absolute() / "datasets")

    base = Config(env="Hopper-v5", workers=0)
    teacher = train(base.replace(run_dir=arguments.folder / "teacher"), resume=True).run_dir
    if DATASET not in minari.list_local_datasets():
        record(teacher, arguments.episodes)
    taught = fmean(episode.rewards.sum() for episode in minari.load_dataset(DATASET))

    # Short episodes end first, so early reports are low for any policy. The teacher is therefore reported the same way.
    base = base.replace(seed=arguments.seed)
    frozen = base.replace(warm_start=teacher, lr=0, epochs=1, total_steps=FIRST_REPORTS * base.report_steps)
    theirs = mean_returns(frozen.replace(run_dir=arguments.folder / f"frozen-{arguments.seed}"))
    student = arguments.folder / f"student-{arguments.seed}"
    ours = mean_returns(base.replace(demonstrations=DATASET, total_steps=arguments.steps, run_dir=student))

    rows = [[f"report {index + 1}", theirs[index], ours[index]] for index in range(FIRST_REPORTS)]
    rows.append(["lowest later report, against the dataset", taught, min(ours[FIRST_REPORTS:])])
    rows.append(["last report, against the dataset", taught, ours[-1]])
    rows.append(["30 episodes at the end", *(evaluate(run_dir, 30).return_mean for run_dir in (teacher, student))])
    print(machine())
    print_table(
        ["mean return", "teacher", "student", "ratio"],
        [[name, f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.2f}"] for name, old, new in rows],
    )


if __name__ == "__main__":
    main()
