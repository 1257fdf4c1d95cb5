"""The manual's examples run, and what it names exists."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from harness import ROOT, TESTS, rows, small

from ray_a3c import Config, train
from ray_a3c.cli import main
from ray_a3c.config_files import read_settings
from ray_a3c.tune.search_file import read_search

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, monkeypatch):
    wandb = mock.MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    assert list(Path("runs").glob("*/summary.json"))
    assert wandb.init().__enter__().log.called == ("import wandb" in page.read_text(encoding="utf-8"))


def test_the_first_commands_run():
    for line in blocks(ROOT / "docs/first-run.md", "sh")[0].splitlines():
        arguments = shlex.split(line)[1:]
        in_process = ["--workers", "0"] * (arguments[0] == "train")
        assert CliRunner().invoke(main, arguments + in_process).exit_code == 0, line


def test_example_files_are_valid():
    Path("run.yaml").write_text(blocks(ROOT / "docs/first-run.md", "yaml")[0])
    Path("search.yaml").write_text(blocks(ROOT / "docs/tune.md", "yaml")[0])
    assert Config(**read_settings("run.yaml")).total_steps == 10**6
    assert read_search("search.yaml").trials == read_search(ROOT / "experiments/search.yaml").trials == 12


def test_the_settings_page_is_current():
    generator = runpy.run_path(str(ROOT / "experiments/settings_page.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"]()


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
