import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from harness import TEXTBOOK, Command, actor_pids, assert_balanced, column, rows, saved, wait_for
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from toy_envs import Fixed, notes

from ray_a3c import ConfigError, evaluate
from ray_a3c.cli import main
from ray_a3c.runs.scores import Metric
from ray_a3c.runs.settings import read_settings
from ray_a3c.tune import A3CTrainable
from ray_a3c.tune.ranking import Trial, rank

SMALL = {**TEXTBOOK, "envs_per_worker": 4, "rollout_length": 8, "report_steps": 320, "total_steps": 1280}


def fit(space, **tune_config):
    config = tune.TuneConfig(metric="return_mean", mode="max", **tune_config)
    run_config = tune.RunConfig(storage_path=os.getcwd(), name="search", verbose=0)
    grid = tune.Tuner(A3CTrainable, param_space={**SMALL, **space}, tune_config=config, run_config=run_config).fit()
    assert not grid.errors, str(grid.errors[0])
    return list(grid)


def test_asha_runs_more_trials_than_fit_and_judges_none_before_its_first_episode(shared_ray, tmp_path):
    def env(reward):
        import ray
        from toy_envs import Fixed, note

        group = ray.util.get_current_placement_group()
        note(tmp_path, event="built", cpus=[bundle.get("CPU") for bundle in group.bundle_specs])
        return Fixed(length=100, reward=reward)  # the first episodes end after the first rung

    space = {"env": env, "cpus_per_worker": 4, "env_kwargs": tune.grid_search([{"reward": r} for r in (-1, -3, -0.5)])}
    scheduler = ASHAScheduler(time_attr="env_steps", grace_period=320, max_t=10**6, reduction_factor=2)
    results = {
        result.config["env_kwargs"]["reward"]: result for result in fit(space, scheduler=scheduler, reuse_actors=True)
    }
    assert {reward: result.metrics["env_steps"] for reward, result in results.items()} == {
        -1: 1280,
        -3: 640,
        -0.5: 1280,
    }
    for reward, result in results.items():
        assert set(result.metrics_dataframe["return_mean"]) == {100 * reward}
        summary = json.loads(Path(result.path, "run/summary.json").read_text())
        assert summary["stop_reason"] == ("closed" if reward == -3 else "total_steps")
        assert_balanced(summary["ledger"])
        assert evaluate(result.metrics["run_dir"], 1, env=Fixed).returns == [3 * reward]
    assert {tuple(entry["cpus"]) for entry in notes(tmp_path)} == {(None, None, 4)}
    assert len({entry["pid"] for entry in notes(tmp_path)}) == 1  # the worker is reused as well


def test_a_mutation_reaches_the_live_optimiser_and_workers(shared_ray, tmp_path):
    """With no reward and no value loss, an update is lr * entropy_coef * the entropy's gradient."""
    base = {**SMALL, "env": "Pendulum-v1", "env_kwargs": {"max_episode_steps": 5}, "wrappers": ["toy_envs:unpaid"]}
    base |= {"model": "toy_models:Silent", "optimizer": "sgd", "max_grad_norm": None, "lr": 1e-3, "entropy_coef": 0.0}
    donor = A3CTrainable({**base, "workers": 0, "entropy_coef": 1.0, "run_dir": "donor"})
    donor_folder = donor.train()["run_dir"]
    checkpoint = donor.save(str(tmp_path / "checkpoint"))
    donor.stop()

    trial = A3CTrainable({**base, "seed": 1, "run_dir": "trial"})
    for _ in range(2):
        trial.train()
    pids = actor_pids("WorkerActor")
    assert trial.reset({**base, "lr": 1.2e-3, "gamma": 0.99 * 1.2, "entropy_coef": 2.0, "run_dir": "trial"})
    trial.restore(checkpoint)
    result = trial.train()
    trial.save(str(tmp_path / "second"))
    assert actor_pids("WorkerActor") == pids != []
    trial.stop()

    log_std = "distribution.parts.0.log_std"
    assert (result["env_steps"], result["lr"]) == (640, 1.2e-3)
    assert saved("checkpoint")[log_std] == pytest.approx(9 * 1e-3 * 1.0, rel=1e-3)
    assert saved("second")[log_std] == pytest.approx(9 * 1e-3 * 1.0 + 10 * 1.2e-3 * 2.0, rel=1e-3)
    assert read_settings("second/config.yaml")["gamma"] == 1
    assert rows(result["run_dir"])[0] == rows(donor_folder)[0]


def test_a_mutation_with_no_new_checkpoint_leaves_the_envs_running(shared_ray, tmp_path):
    base = {**SMALL, "env": "toy_envs:Witness", "env_kwargs": {"folder": str(tmp_path)}, "run_dir": "trial"}
    trial = A3CTrainable({**base, "lr": 1e-3})
    trial.train()
    assert trial.reset({**base, "lr": 2e-3})
    assert trial.train()["lr"] == 2e-3
    trial.stop()
    assert len(notes(tmp_path, "built")) == 4


def test_pbt_exploits_a_donor(shared_ray):
    scheduler = PopulationBasedTraining(
        time_attr="env_steps",
        perturbation_interval=640,
        hyperparam_mutations={"lr": tune.loguniform(1e-4, 1e-2)},
        resample_probability=0,
        perturbation_factors=(1.2, 1.2),
        synch=True,
    )
    space = {"env": "toy_envs:Fixed", "env_kwargs": tune.grid_search([{"reward": 1}, {"reward": 2}]), "lr": 1e-3}
    results = fit({**space, "workers": 0}, scheduler=scheduler, reuse_actors=True)
    rates = sorted(column(result.metrics["run_dir"], "lr") for result in results)
    np.testing.assert_allclose(rates, [[1e-3] * 4, [1e-3] * 2 + [1.2e-3] * 2])
    assert [column(result.metrics["run_dir"], "return_mean") for result in results] == [[6] * 4] * 2


def test_a_trial_larger_than_the_cluster_is_refused(shared_ray):
    with pytest.raises(ConfigError, match="needs 9 CPUs, and the cluster has 6"):
        fit({"env": "CartPole-v1", "workers": 9})


SEARCH = """
config: {env: "my_env:make", workers: 0, total_steps: %s, report_steps: 500}
space:
  env_kwargs: {%s: [{pay: 1}, {pay: 2}]}
  lr: {log-uniform: [1e-4, 1e-2]}
%s
"""
MY_ENV = "from toy_envs import Fixed\n\ndef make(pay):\n    return Fixed(reward=pay * float(open('pay.txt').read()))\n"


@pytest.fixture
def my_env():
    Path("my_env.py").write_text(MY_ENV)
    Path("pay.txt").write_text("10")


def test_a_search_file_survives_sigterm_and_ends_with_a_table_and_the_best_config(my_env):
    Path("search.yaml").write_text(SEARCH % (6000, "grid", "  seed: {grid: [0, 1]}"))
    command = Command("tune", "search.yaml")
    wait_for(lambda: any(len(rows(path.parent)) > 3 for path in Path("searches").glob("**/run/progress.csv")))
    command.send_signal(signal.SIGTERM)
    assert command.finish().returncode == 143, command.err
    assert command.out.startswith("4 trials, of which")
    command.assert_nothing_left()
    assert "--resume" in CliRunner().invoke(main, ["tune", "search.yaml"]).stderr

    command = Command("tune", "search.yaml", "--resume").finish()
    assert (command.returncode, command.err) == (0, "")
    results = rows("searches/search", "results.csv")
    assert [float(row["return_mean"]) for row in results] == [60, 60, 30, 30]
    for row in results:
        steps = column(Path("searches/search", row["run_dir"]), "env_steps")
        assert steps == sorted(set(steps))
        assert steps[-1] >= 6000
    assert command.out.splitlines()[-4].split() == ["rank", "return", "std", "steps", "seeds", "env_kwargs", "lr"]
    assert {(row["seeds"], row["score_std"]) for row in results} == {("2", "0.0")}
    again = CliRunner().invoke(main, ["train", "--config", "searches/search/best.yaml", "--total-steps", "1"])
    assert "mean return of 60.00" in again.stdout


@pytest.mark.parametrize("extra", ["search: optuna\nscheduler: asha\nsamples: 4", "scheduler: pbt\nsamples: 3"])
def test_searchers_and_schedulers_of_a_search_file(extra, my_env):
    Path("search.yaml").write_text(SEARCH % (4000, "choice", f"{extra}\ninterval_steps: 1000"))
    command = Command("tune", "search.yaml").finish()
    assert command.returncode == 0, command.err
    assert len(rows("searches/search", "results.csv")) == int(extra[-1])
    assert read_settings("searches/search/best.yaml")["env_kwargs"] == {"pay": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("space: {lr: {grid: [1]}}", "'config' should be a mapping"),
        ("config: {lr: 1}\nspace: {lr: {grid: [1]}}", "no env is named"),
        ("config: {env: Nothing-v0}\nspace: {lr: {grid: [1]}}", "unknown env"),
        ("%s\nspace: {lrr: {grid: [1]}}", "line 2: unknown setting 'lrr'. Did you mean 'lr'?"),
        ("%s\nspace: {lr: [1, 2]}", "should be one of grid, choice, uniform, log_uniform"),
        ("%s\nspace: {lr: {log_uniform: [0, 1]}}", "should start above 0"),
        ("%s\nspace: {lr: {uniform: [2, 1]}}", "low below high"),
        ("%s\nspace: {gamma: {uniform: [0.9, 1.1]}}", "gamma should be less than or equal to 1"),
        ("%s\nspace: {workers: {grid: [1, 9999]}}", "needs 9999 CPUs"),
        ("%s\nspace: {lr: {grid: [1]}}\nsheduler: asha", "Did you mean 'scheduler'?"),
        ("%s\nspace: {lr: {grid: [1]}}\nsamples: 0", "line 3: samples should be a whole number"),
        ("%s\nspace: {lr: {grid: [1]}}\nsearch: optuna", "neither grid nor pbt"),
        ("%s\nspace: {lr: {grid: [1]}}\nmetric: eval/return_mean", "needs eval_steps"),
        ("%s\nspace: {lr: {grid: [1]}}\nmetric: 3", "line 3: metric should be a column"),
        ("%s\nspace: {demonstrations: {grid: [nothing-v0]}}", "neither a Minari dataset's folder"),
        ("%s\nspace: {lr.x: {grid: [1]}}", "line 2: 'lr.x' is no setting"),
        ("%s\nspace: {env_kwarg.x: {grid: [1]}}", "Did you mean 'env_kwargs'?"),
        ("%s\nspace: {model_kwargs.depth: {grid: [1]}}", "not depth=1"),
        ("%s\nspace: {seed: {grid: [1, 2]}}\nscheduler: pbt", "can change during a run"),
    ],
)
def test_a_bad_search_file_is_refused_before_ray_starts(text, message, monkeypatch):
    monkeypatch.setattr("ray_a3c.runtime.cluster.session.ray_session", lambda _: pytest.fail("Ray was started"))
    Path("search.yaml").write_text(text.replace("%s", "config: {env: CartPole-v1}"))
    result = CliRunner().invoke(main, ["tune", "search.yaml"])
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("searches").exists()


def test_configs_are_ranked_over_their_seeds_and_solving_sooner_is_better():
    def trial(lr, seed, steps, mean, solved=False):
        return Trial({"lr": lr, "seed": seed}, Path(), steps, mean, solved, mean)

    trials = [trial(1, 0, 9, np.nan), trial(2, 0, 9, 400), trial(2, 1, 9, 0), trial(3, 0, 9, 210)]
    trials += [trial(4, 0, 8, 499, solved=True), trial(5, 0, 4, 475, solved=True)]
    assert [ranked.settings["lr"] for ranked in rank(trials, Metric(), solved_first=True)] == [5, 4, 3, 2, 1]


def test_a_full_disk_is_named_and_the_search_goes_on_once_there_is_room(no_ray):
    config = {"env": "CartPole-v1", "total_steps": 20_000, "workers": 0}
    Path("search.yaml").write_text(json.dumps({"config": config, "space": {"lr": {"grid": [1e-3, 2e-3]}}}))
    Path("searches").mkdir()
    tune = f"{sys.executable} -m ray_a3c tune search.yaml"
    script = f"mount -t tmpfs -o size=300k none searches && ! {tune}"
    script += f" && mount -o remount,size=50m searches && {tune} --resume"
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True, timeout=200)
    assert "No space left on device" in result.stderr
    assert result.returncode == 0, result.stderr
    assert len(re.findall(r"(?m)^ +[12] .* 20,", result.stdout)) == 2
