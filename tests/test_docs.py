"""The manual's examples run, and what it names exists."""

import ast
import pkgutil
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from harness import ROOT, TESTS, rows, small

from ray_a3c import Config, train
from ray_a3c.cli import main
from ray_a3c.runs.settings import read_settings
from ray_a3c.tune.search_file import read_search

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    assert list(Path("runs").glob("*/summary.json"))


CHECKS = {
    "train_and_play.py": lambda found: found["result"].summary["stop_reason"] == "stop_return" and found["steps"] > 100,
    "own_env.py": lambda found: 0.4 < found["gain"].mean < 0.75,  # the best 3 of 6 earn 15/7, and any 3 earn 1.5
    "compare_settings.py": lambda found: [len(group.scores) for group in found["comparison"].groups] == [3, 3],
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_example_scripts_run(script):
    assert CHECKS[script.name](runpy.run_path(str(script), run_name="__main__"))


@pytest.mark.parametrize(
    ("page", "block"), [("first-run", 0), ("experiments", 0), ("experiments", 1), ("multi-agent", 0)]
)
def test_commands_run(page, block):
    for line in blocks(ROOT / f"docs/{page}.md", "sh")[block].splitlines():
        arguments = shlex.split(line)[1:]
        in_process = ["--workers", "0"] * (arguments[0] == "train")
        assert CliRunner().invoke(main, arguments + in_process).exit_code == 0, line


def test_example_files_are_valid():
    Path("run.yaml").write_text(blocks(ROOT / "docs/config-files.md", "yaml")[0])
    Path("search.yaml").write_text(blocks(ROOT / "docs/tune.md", "yaml")[0])
    assert Config(**read_settings("run.yaml")).total_steps == 10**6
    assert read_search("search.yaml").trials == read_search(ROOT / "experiments/search.yaml").trials == 12


@pytest.mark.parametrize("name", ["settings", "api"])
def test_the_generated_page_is_current(name):
    generator = runpy.run_path(str(ROOT / f"experiments/{name}_page.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"]()


def test_the_api_page_has_every_name_that_the_manual_imports():
    code = "".join(block for page in PAGES for block in blocks(page, "python"))
    names = {name for line in re.findall(r"from ray_a3c\S* import (.*)", code) for name in line.split(", ")}
    headings = re.findall(r"(?m)^### `(?:\S+\.)?(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert "train" in names <= set(headings)


def test_the_files_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"(?<![\w/~])((?:\w+/)*\w+\.py)\b", text))
    files = [
        path.as_posix() for folder in ("ray_a3c", "experiments", "tests") for path in (ROOT / folder).rglob("*.py")
    ]
    assert "modes/a3c.py" in named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_what_the_experiments_import_from_the_package_exists():
    """Most take too long to run here."""
    trees = [ast.parse(path.read_bytes()) for path in (ROOT / "experiments").rglob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}.{each.name}" for node in imports if "ray_a3c" in node.module for each in node.names}
    assert "ray_a3c.Config" in names
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.parametrize("env", ["CartPole-v1", "PongNoFrameskip-v4"])
def test_the_benchmark_steps_a_bare_env(env, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/benchmarks")
    timed_run = pkgutil.resolve_name("timed_runs.timed_run")
    assert timed_run(sys.executable, "bare_env", env, 3, lambda points: points[-1].steps > 0).points[-1].steps > 0


def test_every_column_is_explained():
    train(small())
    page = (ROOT / "docs/metrics.md").read_text(encoding="utf-8")
    assert [name for name in rows("run")[0] if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    tests = "".join(path.read_text(encoding="utf-8") for path in TESTS.rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
