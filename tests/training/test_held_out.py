"""Evaluation during training: its columns, the best policy, its stops and its failures."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from harness import actor_pids, rows, saved, small, until, wait_for
from toy_envs import Fixed, Witness, note, notes

from ray_a3c import ConfigError, Trainer, compare, env_context, evaluate, export, load_policy, resume, train
from ray_a3c.config.settings import given
from ray_a3c.runs.checkpoints import Checkpoints, read_checkpoint


class Scripted(Fixed):
    """The Nth evaluation scores the Nth of `scores`, or goes wrong as that says. The last goes on for ever."""

    def __init__(self, folder, scores=()):
        super().__init__(length=1)
        self.script = None
        self.release = Path(folder) / "release"
        if env_context().role == "evaluate":
            self.script = scores[min(len(notes(folder)), len(scores) - 1)]
            note(folder, event="evaluation")

    def step(self, action):
        match self.script:
            case None:
                time.sleep(0.0005)
                return super().step(action)
            case "raise":
                raise RuntimeError("no such day")
            case "hang":
                time.sleep(3600)
            case "hold":
                wait_for(self.release.exists)
                self.script = 1
            case "endless":
                time.sleep(0.001)
                return self.observe(), 0.0, False, False, {}
        return self.observe(), self.script, True, False, {"costs": {"stock": 10 * self.script}}


def scripted(folder, scores, **settings):
    kwargs = {"env_kwargs": {"folder": folder}, "eval_env_kwargs": {"scores": scores}}
    return small(Scripted, **{"eval_steps": 64, "eval_episodes": 2, "total_steps": 10**9, **kwargs, **settings})


def scores(name="eval/return_mean"):
    return {int(row["env_steps"]): float(row[name]) for row in rows("run") if row[name]}


def best_steps():
    return Checkpoints(Path("run")).load("best").policy.env_steps


def test_each_evaluation_is_in_the_report_of_its_weights_and_the_last_weights_get_one(tmp_path):
    reports = []
    train(scripted(tmp_path, [1, 3, 2], total_steps=224), [reports.append])
    assert scores() == {64: 1, 128: 3, 192: 2, 224: 2}
    assert scores("eval/info/costs/stock") == {64: 10, 128: 30, 192: 20, 224: 20}
    assert {report["env_steps"]: report["eval/return_mean"] for report in reports} == scores()
    assert best_steps() == 128


def test_evaluation_leaves_training_as_it_was_and_its_score_is_that_of_best(tmp_path):
    config = small(Witness, env_kwargs={"folder": tmp_path}, seed=3)
    train(config.replace(run_dir="plain"))
    training_seeds = {entry["seed"] for entry in notes(tmp_path, "seeded")}
    train(config.replace(eval_steps=100, eval_env_kwargs={"length": 5}))
    np.testing.assert_equal(saved("run"), saved("plain"))
    assert len({entry["seed"] for entry in notes(tmp_path, "seeded")} - training_seeds) == 10
    assert set(scores("eval/length_mean").values()) == {5}
    result = evaluate("run", checkpoint="best", seed=1_000_003, env_kwargs={"length": 5})
    assert result.return_mean == scores()[result.env_steps] == max(scores().values())


def test_stop_eval_stops_with_that_very_policy_as_best_and_lower_can_be_better(tmp_path):
    config = scripted(tmp_path, [5, 6, 2, 1], eval_metric="-eval/info/costs/stock", stop_eval=20)
    assert (train(config).summary["stop_reason"], best_steps()) == ("stop_eval", 192)
    assert resume("run").summary["env_steps"] == 192
    assert (resume("run", stop_eval=10).summary["stop_reason"], best_steps()) == ("stop_eval", 256)


def test_patience_and_the_best_score_outlive_a_resume(tmp_path):
    train(scripted(tmp_path, [1, 3, 2, 3, 1, 9], eval_patience=3, total_steps=192))
    assert resume("run", total_steps=10**9).summary["stop_reason"] == "eval_patience"
    assert (scores(), best_steps()) == ({64: 1, 128: 3, 192: 2, 256: 3, 320: 1}, 128)


def test_an_evaluation_that_raises_or_never_ends_is_reported_and_training_goes_on(tmp_path, caplog):
    summary = train(scripted(tmp_path, ["raise", "endless", 4], total_steps=192, env_timeout=0.2)).summary
    assert (summary["stop_reason"], scores()) == ("total_steps", {192: 4})
    assert "evaluation at step 64 failed, and training goes on: RuntimeError: no such day" in caplog.text
    assert "evaluation at step 128 failed, and training goes on: an episode had not ended" in caplog.text


def test_a_misspelt_metric_stops_the_run_at_its_first_evaluation_and_loses_nothing(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'eval/info/costs/stock'"):
        train(scripted(tmp_path, [1], eval_metric="eval/info/costs/stok"))
    assert load_policy("run").action_space.n == 2
    assert (len(notes(tmp_path)), rows("run")[-1]["env_steps"]) == (1, "64")


def test_the_policy_that_evaluation_chose_is_the_default_everywhere(tmp_path):
    assert train(scripted(tmp_path, [1, 3, 2], eval_patience=2)).summary["env_steps"] == 256
    (group,) = compare("run").groups
    assert (group.scores, group.env_steps) == ([3], [128])
    assert compare("run", checkpoint="last").groups[0].scores == [2]
    assert evaluate("run", 1, env_kwargs={"scores": [0]}).env_steps == 128
    assert b'"env_steps": 128' in export("run", "policy.onnx", greedy=True).read_bytes()
    values = [load_policy("run", checkpoint=which).value([0]) for which in (None, "best", "last")]
    assert values[0] == values[1] != values[2]
    Path("run/checkpoints/best.safetensors").unlink()
    with pytest.raises(ConfigError, match="has no best checkpoint"):
        load_policy("run")


def test_once_evaluations_are_given_up_the_default_is_the_last_policy(tmp_path):
    train(scripted(tmp_path, [1, "raise"], max_failures=0, total_steps=256))
    assert (best_steps(), evaluate("run", 1, env_kwargs={"scores": [0]}).env_steps) == (64, 256)


@pytest.mark.parametrize(("rescored", "best"), [(5, 64), (0, 192)])
def test_on_other_terms_the_best_policy_is_scored_again_and_is_never_lost(rescored, best, tmp_path):
    train(scripted(tmp_path, [9, 1, rescored, 2], total_steps=128))
    resume("run", eval_episodes=3, total_steps=192)
    assert (best_steps(), scores()) == (best, {64: 9, 128: 1, 192: 2})
    assert compare("run").groups[0].scores == [max(rescored, 2)]
    assert read_checkpoint(Path("run/checkpoints/best-000000000064.safetensors")).policy.env_steps == 64


def test_a_year_of_quarter_hours_is_scored_whole_and_is_not_told_to_get_a_time_limit(caplog):
    gym.register("Year-v0", Fixed, max_episode_steps=35_040, kwargs={"length": 10**9})
    train(small("Year-v0", total_steps=1000, eval_steps=1000, eval_episodes=1))
    assert list(scores().values()) == evaluate("run", 1).returns == [35_040]
    assert "of up to 35,040 steps" in caplog.text
    assert "time limit" not in caplog.text


def test_ctrl_c_during_an_evaluation_is_no_fault(caplog):
    class Interrupting(Fixed):
        def step(self, action):
            if self.length == 50 and self.time == 5:
                os.kill(os.getpid(), signal.SIGINT)
            return super().step(action)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train(small(Interrupting, eval_steps=64, eval_env_kwargs={"length": 50}))
    signal.signal(signal.SIGINT, before)
    assert not caplog.text
    assert not Path("run/faults.log").exists()


def test_an_evaluation_writes_only_the_end_of_the_table(tmp_path):
    with Trainer(scripted(tmp_path, [1])) as trainer:
        trainer.step()
        with open("run/progress.csv", "rb") as early:
            for _ in range(5):
                trainer.step()
            assert early.read() == Path("run/progress.csv").read_bytes()  # it is the same file still


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stop_eval": 1}, "stop_eval needs eval_steps"),
        ({"eval_steps": 1, "eval_metric": "eval/return"}, "Did you mean 'eval/return_mean'"),
        ({"eval_steps": 1, "eval_env_kwargs": {"lenght": 1}}, "lenght"),
    ],
)
def test_wrong_evaluation_settings_are_refused_at_once(settings, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(small(**settings))
    assert not list(tmp_path.iterdir())


def test_training_goes_on_while_an_evaluation_is_held_up(shared_ray, tmp_path):
    with Trainer(scripted(tmp_path, ["hold"], workers=1, eval_steps=640, report_steps=160)) as trainer:
        held = until(trainer, lambda _: notes(tmp_path))
        until(trainer, lambda report: report["env_steps"] > held["env_steps"] + 160 * 10)
        assert not scores()
        (tmp_path / "release").touch()
        until(trainer, lambda _: scores())
    assert scores()[640] == 1


def test_a_hung_evaluator_is_replaced_and_best_outlives_the_learner(shared_ray, tmp_path, caplog):
    config = scripted(tmp_path, [7, "hang", 1], workers=1, eval_steps=640, report_steps=160, env_timeout=2)
    with Trainer(config) as trainer:
        report = until(trainer, lambda report: report["eval/return_mean"] == 7)
        assert report["eval/env_steps"] == best_steps() == min(scores()) <= report["env_steps"]
        until(trainer, lambda _: "the env's step did not return within 2 s" in caplog.text)
        os.kill(*actor_pids("LearnerActor"), signal.SIGKILL)
        until(trainer, lambda report: trainer.summary["learner_restarts"] and report["eval/return_mean"] == 1)
        trainer.set(total_steps=1)
        until(trainer, lambda _: trainer.done)
    assert scores()[best_steps()] == 7
    assert scores()[trainer.summary["env_steps"]] == 1
    assert scores("eval/env_steps") == {steps: steps for steps in scores()}


def test_a_trial_waits_for_each_evaluation_so_that_a_scheduler_judges_those_weights(shared_ray, tmp_path):
    from ray_a3c.tune import A3CTrainable

    trial = A3CTrainable(given(scripted(tmp_path, [4, 5], workers=1, report_steps=64)))
    try:
        reports = [trial.train() for _ in range(2)]
    finally:
        trial.stop()
    assert [(report["env_steps"], report["eval/return_mean"]) for report in reports] == [(64, 4), (128, 5)]
