"""Write docs/api.md from the signatures and docstrings of the public names. A test fails while it is out of date."""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray_a3c as api
from ray_a3c import trackers, tune
from ray_a3c.analysis.comparison import Comparison, GroupResult
from ray_a3c.envs.context import EnvContext
from ray_a3c.inference.results import Difference, Evaluation
from ray_a3c.models.policy import Policy
from ray_a3c.training.trainer import Result

PAGE = Path(__file__).parent.parent / "docs/api.md"
INTRODUCTION = """\
# Python API

Generated from the docstrings by `python experiments/api_page.py`. Import the functions, `Config`, `Trainer` and the
errors from `ray_a3c`. The other classes are what those return, unless a module is named. Paths may be text or `Path`s.
Whatever the manual does not show may change in any release.
"""
SECTIONS: dict[str, list[Any]] = {
    "Training": [api.Config, api.train, api.resume, Result, api.Trainer, api.env_context, EnvContext],
    "Using a policy": [api.evaluate, Evaluation, Difference, api.load_policy, Policy, api.make_env, api.export],
    "Comparing runs": [api.compare, Comparison, GroupResult, api.plot],
    "Searches and trackers": [tune.A3CTrainable, trackers.WandB, trackers.MLflow],
    "Errors": [api.ConfigError, api.TrainingError],
}
MEMBERS = {
    api.Config: ["replace"],
    Policy: ["act", "act_batch", "value", "log_prob", "probabilities"],
    tune.A3CTrainable: [],
    trackers.WandB: ["__init__"],
    trackers.MLflow: ["__init__"],
}
"""For the classes that have other members than those that users call."""
MODULES = {tune.A3CTrainable: "ray_a3c.tune.", **dict.fromkeys([trackers.WandB, trackers.MLflow], "ray_a3c.trackers.")}


def signature(name: str, function: Any, node: ast.FunctionDef) -> str:
    result = ast.unparse(node.returns).strip("'")
    if isinstance(function, property):
        return f"{name}: {result}"
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    arguments = inspect.Signature([each for each in parameters if each.name != "self"])
    return f"{name}{arguments}" + f" -> {result}" * (result != "None")


def members(item: type, node: ast.ClassDef) -> Iterator[str]:
    for member, following in itertools.pairwise([*node.body, None]):
        if isinstance(member, ast.FunctionDef):
            name = member.name
            text = signature(node.name if name == "__init__" else name, getattr(item, name), member)
            meaning = ast.get_docstring(member) or ""
        elif isinstance(member, ast.AnnAssign):
            name = ast.unparse(member.target)
            text = f"{name}: {ast.unparse(member.annotation)}"
            meaning = following.value.value if isinstance(following, ast.Expr) else ""
        else:
            continue
        if name in MEMBERS[item] if item in MEMBERS else name == "__init__" or not name.startswith("_"):
            yield f"- `{text}`" + f" — {' '.join(meaning.split())}" * bool(meaning)


def entry(item: Any) -> Iterator[str]:
    (node,) = ast.parse(inspect.getsource(item)).body
    yield f"### `{MODULES.get(item, '')}{node.name}`"
    if isinstance(node, ast.FunctionDef):
        yield f"```text\n{textwrap.fill(signature(node.name, item, node), 116, subsequent_indent='    ')}\n```"
    yield ast.get_docstring(node)
    if item is api.Config:
        yield "[Settings](settings.md) lists them."
    if isinstance(node, ast.ClassDef) and (listed := "\n".join(members(item, node))):
        yield listed


def page() -> str:
    blocks = [INTRODUCTION.rstrip()]
    for title, items in SECTIONS.items():
        blocks += [f"## {title}", *itertools.chain(*map(entry, items))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
