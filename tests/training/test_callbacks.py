"""Callbacks and their hooks, from the settings and from Python."""

import threading

import pytest
from click.testing import CliRunner
from harness import small

from ray_a3c import ConfigError, TrainingError, resume, train
from ray_a3c.cli import main

pytestmark = pytest.mark.quick

heard = []


class Listener:
    def on_start(self, trainer):
        heard.append(("start", trainer.summary["env_steps"]))

    def __call__(self, report):
        heard.append(report["env_steps"])

    def on_end(self, trainer):
        heard.append(("end", trainer.summary["stop_reason"]))


def enough(report):
    return report["env_steps"] > 200


@pytest.fixture(autouse=True)
def _nothing_heard():
    heard.clear()


def test_callbacks_by_path_run_from_the_command_line_and_again_in_a_resume():
    train(small(callbacks=["test_callbacks:Listener", "test_callbacks:enough"], total_steps=10**6))
    assert heard == [("start", 0), 128, 224, ("end", "callback")]
    heard.clear()
    assert CliRunner().invoke(main, ["resume", "run"]).exit_code == 0
    assert heard == [("start", 224), 320, ("end", "callback")]


def test_an_object_hears_the_last_report_before_the_end():
    train(small(), [Listener()])
    assert heard == [("start", 0), 128, 224, 320, ("end", "total_steps")]


def test_on_end_follows_a_failure_too():
    with pytest.raises(TrainingError):
        train(small(model="toy_models:NotANumber", total_steps=10**6), [Listener()])
    assert heard[-1] == ("end", "failed")


def test_a_callback_that_cannot_start_ends_the_run_and_those_before_it():
    class Broken:
        def on_start(self, trainer):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(small(), [Listener(), Broken()])
    assert heard == [("start", 0), ("end", "closed")]
    assert resume("run").summary["stop_reason"] == "total_steps"


def test_a_callback_with_no_import_path_is_left_out_of_a_resume_with_a_warning(caplog):
    lock = threading.Lock()
    train(small(callbacks=[lambda _: not lock.locked()]))
    assert resume("run").summary["stop_reason"] == "total_steps"
    assert "has no import path, so it runs only if it is passed again" in caplog.text


@pytest.mark.parametrize(
    ("path", "message"), [("test_callbacks:Listner", "Did you mean 'Listener'"), ("toy_envs:Faulty", "no arguments")]
)
def test_a_wrong_callback_is_refused_before_anything_starts(path, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train(small(callbacks=[path]))
    assert not list(tmp_path.iterdir())
