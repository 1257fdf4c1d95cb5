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

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    assert list(Path("runs").glob("*/summary.json"))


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


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(ROOT / "experiments/settings_page.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"]()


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
        path = page.parent / target
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
    tests = "".join(path.read_text(encoding="utf-8") for path in TESTS.glob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
