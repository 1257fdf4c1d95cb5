"""Nothing that a user has is destroyed, and a run can read what it wrote."""

import csv
import errno
import os
import shlex
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors
import yaml
from click.testing import CliRunner
from harness import checkpoints, column, contents, rows, saved, small
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file
from toy_envs import Fixed

from ray_a3c import Config, ConfigError, load_policy, make_env, plot, resume, train
from ray_a3c.cli import main
from ray_a3c.config.files import config_text, is_placeholder
from ray_a3c.runs.checkpoints import read_warm_start
from ray_a3c.runs.events import Events
from ray_a3c.runs.settings import read_settings
from ray_a3c.runs.tables import Table, read_table

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("deleted", ["checkpoints/step-*", "checkpoints/*"])
def test_a_run_whose_checkpoints_were_deleted_is_refused_and_left_alone(deleted):
    train(small())
    for path in Path("run").glob(deleted):
        path.unlink()
    before = contents("run")
    with pytest.raises(ConfigError, match="files are gone") as error:
        resume("run", total_steps=640)
    assert (f"--warm-start {Path.cwd()}/run/checkpoints/best" in str(error.value)) == ("step" in deleted)
    assert contents("run") == before


def test_a_warm_start_is_one_file_or_a_runs_last_checkpoint_or_else_its_best(caplog):
    train(small())
    first, last = checkpoints("run")
    np.testing.assert_equal(read_warm_start(first).policy.weights, saved("run", which=0))
    np.testing.assert_equal(read_warm_start("run").policy.weights, saved("run"))
    first.unlink()
    last.unlink()
    best = load_file("run/checkpoints/best.safetensors")
    for name, array in read_warm_start("run").policy.weights.items():
        np.testing.assert_equal(array, best[f"weights/{name}"])
    assert "starts from its best" in caplog.text


def test_files_that_the_user_named_are_left_alone_and_each_damaged_one_is_kept():
    train(small())
    mine = ["step-keep.safetensors", "step-0.safetensors", "step-000000000000 copy.safetensors", "notes.partial"]
    for name in mine:
        Path("run/checkpoints", name).write_text(name)
    for damage in ("one", "two"):
        Path("run/checkpoints/step-000000009999.safetensors").write_text(damage)
        resume("run", total_steps=1000, checkpoint_seconds=1e-3)
    assert [Path("run/checkpoints", name).read_text() for name in mine] == mine
    assert sorted(path.read_text() for path in Path("run/checkpoints").glob("*.damaged")) == ["one", "two"]


def test_a_passing_read_error_is_not_damage(monkeypatch):
    train(small())
    before = contents("run")
    real_open = safetensors.safe_open

    def fail_once(*_):
        monkeypatch.setattr(safetensors, "safe_open", real_open)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(safetensors, "safe_open", fail_once)
    with pytest.raises(ConfigError, match=r"cannot read .*Input/output error"):
        resume("run")
    assert contents("run") == before


def upside_down(data):
    header, *lines = data.splitlines(keepends=True)
    return header + b"".join(reversed(lines))


@pytest.mark.parametrize("name", ["progress.csv", "episodes.csv"])
@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\r\n", b"\r"),
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.rstrip(),
        lambda data: data + b"\r\n,,\r\nmy note,1\r\n",
        lambda data: data.replace(b",", b";").replace(b".", b","),
        lambda data: data.replace(b",", b"\t"),
        lambda data: b"\r\n" + data.replace(b",", b", ").replace(b"env_steps", b"Env_Steps"),
    ],
    ids=["bom", "cr", "lf", "no last newline", "a note below", "semicolons", "tabs", "typed"],
)
def test_a_table_that_a_spreadsheet_saved_is_continued_and_its_version_is_kept(name, save):
    train(small())
    path = Path("run", name)
    ours = path.read_bytes()
    path.write_bytes(save(ours))
    resume("run", total_steps=640)
    assert path.read_bytes().startswith(ours)
    assert column("run", "env_steps", name)[-1] > 600
    assert path.with_suffix(".edited.csv").read_bytes() == save(ours)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda data: data.decode().encode("utf-16"), "it is not UTF-8"),
        (lambda data: data.decode().encode("utf-16-le"), "its first line does not have the columns"),
        (upside_down, "line 3 is not in the order of env_steps"),
    ],
)
def test_any_other_table_is_refused_with_the_cause_and_left_alone(save, cause):
    train(small())
    path = Path("run/progress.csv")
    path.write_bytes(save(path.read_bytes()))
    before = {path: path.read_bytes(), **contents("run/checkpoints")}
    for call in (resume, plot):
        with pytest.raises(ConfigError, match=f"progress.csv is not as ray_a3c wrote it: {cause}"):
            call("run")
    assert {path: path.read_bytes(), **contents("run/checkpoints")} == before
    path.rename("mine.csv")
    resume("run", total_steps=640)
    assert rows("run")[-1]["env_steps"] == "640"


@pytest.mark.parametrize("tail", [b"", b"3,0.5\r\n", b"3,0.5\r\n4", b"3,0.5\r", b"\0" * 9])
def test_what_a_crash_left_after_the_checkpoint_is_cut_with_no_copy(tail):
    path = Path("progress.csv")
    path.write_bytes(b"env_steps,seconds\r\n1,0.1\r\n2,0.2\r\n" + tail)
    Table(path, keep_rows=2).close()
    assert contents(".") == {path: b"env_steps,seconds\r\n1,0.1\r\n2,0.2\r\n"}


@pytest.mark.parametrize(
    "name", ["x" * 200_000, 'a,"b"\r\nc\r', "\0", "\udce9", "é;😀"], ids=lambda name: ascii(name[:9])
)
def test_any_column_name_is_read_back_after_a_resume(name):
    path = Path("progress.csv")
    limit = csv.field_size_limit()
    for steps in range(2):
        table = Table(path, keep_rows=steps)
        table.append_named({"env_steps": steps, "seconds": 0.5, name: 7})
        table.close()
    written = name.replace("\udce9", r"\udce9")
    assert list(read_table(path)) == [{"env_steps": steps, "seconds": 0.5, written: 7} for steps in range(2)]
    assert (list(contents(".")), csv.field_size_limit()) == ([path], limit)


def test_earlier_reports_go_to_tensorboard_with_one_fsync(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    Events(Path.cwd(), [{"env_steps": steps, "seconds": steps} for steps in range(50)]).close()
    assert len(synced) == 1


def saved_and_read(**kwargs):
    Path("config.yaml").write_text(config_text(Config(env="E", env_kwargs=kwargs)), encoding="utf-8")
    return read_settings("config.yaml")["env_kwargs"]


DTYPES = st.sampled_from(["bool", "uint8", "int64", "uint64", "float16", "float32", "float64", ">i4", "U3"]).map(
    np.dtype
)
KEYS = st.text(st.characters(max_codepoint=0xD7FF) | st.just("\udce9")) | st.sampled_from(
    [None, True, 1, 0.5, (1, "a"), "<tuple>", "<<", "\x85", "null", "a:\xa0b", "x\n// y", Path("a/b")]
)
VALUES = st.recursive(
    KEYS
    | st.floats()
    | DTYPES.flatmap(arrays.from_dtype)
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
def test_an_argument_comes_back_as_it_was_given(value):
    with np.printoptions(floatmode="unique"):
        assert repr(saved_and_read(value=value)["value"]) == repr(value)
    assert "value" in yaml.safe_load(Path("config.yaml").read_bytes())["env_kwargs"]


def test_an_argument_that_would_come_back_changed_must_be_given_again():
    loop = []
    loop.append(loop)
    others = [OrderedDict(a=1), np.ma.array([1]), np.array([None]), (1, {2}), np.ones(1, np.longdouble), loop]
    found = saved_and_read(size=(1, 2), **{f"other{index}": value for index, value in enumerate(others)})
    assert found.pop("size") == (1, 2)
    assert [is_placeholder(value) for value in found.values()] == [True] * 6


def maze(cells, size):
    return Fixed(length=size[0], reward=float(cells.sum()))


def test_a_run_with_an_argument_too_large_to_save_says_so_and_opens(caplog):
    kwargs = {"cells": np.zeros((150, 150)), "size": (2, 2)}
    train(small(maze, env_kwargs=kwargs))
    assert "env_kwargs['cells'] is too large to save" in caplog.text
    assert read_settings("run/config.yaml")["env_kwargs"]["size"] == (2, 2)
    assert load_policy("run") is not None
    with pytest.raises(ConfigError, match="env_kwargs"):
        make_env("run")
    assert resume("run", env_kwargs=kwargs, total_steps=640).summary["env_steps"] == 640


def test_the_command_that_a_refused_resume_prints_starts_from_the_best_weights():
    train(small())
    for path in checkpoints("run"):
        path.unlink()
    command = CliRunner().invoke(main, ["resume", "run"]).stderr.partition("ray-a3c ")[2]
    assert CliRunner().invoke(main, [*shlex.split(command), "--run-dir", "new"]).exit_code == 0
    started = load_file(checkpoints("new")[0])
    best = load_file("run/checkpoints/best.safetensors")
    np.testing.assert_equal({name: started[name] for name in best}, best)


def test_a_resume_may_repeat_arguments_that_are_tuples_and_arrays():
    config = small(maze, env_kwargs={"cells": np.ones((2, 2)), "size": (2, 2)})
    train(config)
    assert train(config.replace(total_steps=640), resume=True).summary["return_mean"] == 2 * 4
    assert resume("run", total_steps=960).summary["return_mean"] == 2 * 4
    with pytest.raises(ConfigError, match="env_kwargs cannot change"):
        resume("run", env_kwargs={"cells": np.zeros((2, 2)), "size": (2, 2)})
