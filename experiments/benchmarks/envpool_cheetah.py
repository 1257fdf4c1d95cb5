"""EnvPool's HalfCheetah beside Gymnasium's: what each learns, and how fast. Needs the envpool and mujoco extras."""

import argparse
from pathlib import Path
from statistics import median

from measuring import machine, print_table

from ray_a3c import Config, compare, train
from ray_a3c.runs.tables import PROGRESS, read_table

TASK = "HalfCheetah-v5"
ENVS = {
    "Gymnasium": {"env": TASK},
    # Workers are the parallelism, so each pool gets one thread.
    "EnvPool": {"env": "envpool:make_gymnasium", "env_kwargs": {"task_id": TASK, "num_threads": 1}},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, help="By default one for each CPU.")
    parser.add_argument("--folder", type=Path, default=Path("runs/envpool-cheetah"), help="Runs here are continued.")
    arguments = parser.parse_args()

    for seed in arguments.seeds:  # in turns, so that a change in the machine's load meets both
        for name, env in ENVS.items():
            run_dir = arguments.folder / name / f"seed-{seed}"
            config = Config(**env, total_steps=arguments.steps, workers=arguments.workers, seed=seed, run_dir=run_dir)
            train(config, resume=True)

    rows = []
    groups = compare([arguments.folder / name for name in ENVS]).groups
    for name, group in zip(ENVS, groups, strict=True):
        reports = [row for run_dir in group.run_dirs for row in read_table(Path(run_dir, PROGRESS))]
        speed = median(row["steps_per_second"] for row in reports)
        in_env = median(row["time_env"] for row in reports)
        rows.append([name, "; ".join(f"{score:,.0f}" for score in group.scores), f"{speed:,.0f}", f"{in_env:.0%}"])
    print(machine())
    print_table(["Env", "Last mean return of each seed", "Median steps/s", "Time in the env"], rows)
    if interval := groups[1].difference_interval:
        print(f"\nEnvPool minus Gymnasium: {groups[1].difference:,.0f}, from {interval[0]:,.0f} to {interval[1]:,.0f}")


if __name__ == "__main__":
    main()
