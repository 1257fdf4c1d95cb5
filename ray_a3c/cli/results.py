"""Evaluations, comparisons and rankings, as tables or as JSON."""

import contextlib
import dataclasses
import sys
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table

from ray_a3c.cli.display import say
from ray_a3c.errors import ConfigError, printable
from ray_a3c.runs.scores import format_return

if TYPE_CHECKING:
    from ray_a3c.analysis.comparison import Comparison
    from ray_a3c.inference.results import Difference, Evaluation
    from ray_a3c.tune.ranking import RankedConfig


def evaluation_record(result: "Evaluation", baseline: "Evaluation | None") -> dict[str, Any]:
    record = dataclasses.asdict(result)
    if baseline is not None:
        record["baseline"] = dataclasses.asdict(baseline)
        record["difference"] = dataclasses.asdict(result.difference(baseline))
        gaps = _info_differences(result, baseline)
        record["info_differences"] = {name: dataclasses.asdict(gap) for name, gap in gaps.items()}
    return record


def print_evaluation(result: "Evaluation", baseline: "Evaluation | None", of_checkpoint: bool) -> None:
    mean = format_return(result.return_mean)
    say(f"Mean return {mean} +/- {format_return(result.return_std)} over {len(result.returns)} episodes.")
    if result.wins is not None:
        say(f"{result.wins} won, {result.draws} drawn and {result.losses} lost.")
    for agent, value in result.agent_returns.items():
        say(f"Mean return/{agent}: {format_return(value)}")
    if result.capped:
        say(f"{result.capped} of them did not end by themselves, and were ended at the step cap (--max-steps).")
    if of_checkpoint:
        say(f"The checkpoint is that of {result.env_steps:,} steps.")
    if baseline is None:
        for name, values in result.infos.items():
            say(f"Mean info/{name}: {_mean(values)}")
        return
    if baseline.capped:
        say(f"{baseline.capped} of the baseline's episodes reached the step cap.")
    gaps = _info_differences(result, baseline)
    rows = [["return", mean, format_return(baseline.return_mean), *_gap_cells(result.difference(baseline))]]
    for name in {**result.infos, **baseline.infos}:
        means = [_mean(each.infos.get(name, [])) for each in (result, baseline)]
        rows.append([f"info/{name}", *means, *_gap_cells(gaps.get(name))])
    _print_table(["mean", "policy", "baseline", "difference", "95% interval"], rows)


def print_comparison(comparison: "Comparison") -> None:
    say(f"The interquartile mean (IQM) of the runs' {comparison.metric.removeprefix('-')}:")
    names = ["runs", "steps", "IQM", "95% interval"]
    several = len(comparison.groups) > 1
    rows = []
    for group in comparison.groups:
        cells = [str(len(group.scores)), f"{round(fmean(group.env_steps)):,}", format_return(group.iqm)]
        cells.append(_interval(group.interval))
        if several:
            chance = "-" if group.chance_of_improvement is None else f"{group.chance_of_improvement:.0%}"
            cells += [format_return(group.difference), _interval(group.difference_interval), chance]
        rows.append([*cells, group.label])
    _print_table([*names, *["difference", "95% interval", "chance of improvement"] * several, "settings"], rows)


def print_ranking(ranking: list["RankedConfig"]) -> None:
    column = ranking[0].metric.column
    has_spread = any(len(ranked.trials) > 1 for ranked in ranking)
    by_return = column == "return_mean"
    rows = []
    for rank, ranked in enumerate(ranking, start=1):
        scores = [format_return(ranked.score_mean), *[format_return(ranked.score_std)] * has_spread]
        scores += [] if by_return else [format_return(ranked.return_mean)]
        values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in ranked.settings.values()]
        rows.append([str(rank), *scores, f"{ranked.env_steps:,}", str(len(ranked.trials)), *values])
    names = ["return", *["std"] * has_spread] if by_return else [column, *["std"] * has_spread, "return"]
    _print_table(["rank", *names, "steps", "seeds", *ranking[0].settings], rows)


def _info_differences(result: "Evaluation", baseline: "Evaluation") -> dict[str, "Difference"]:
    gaps = {}
    for name in result.infos:
        with contextlib.suppress(ConfigError):  # too few episodes have it on both sides
            gaps[name] = result.difference(baseline, name)
    return gaps


def _gap_cells(gap: "Difference | None") -> list[str]:
    return ["-", "-"] if gap is None else [_number(gap.mean), f"{_number(gap.low)} to {_number(gap.high)}"]


def _interval(ends: tuple[float, float] | None) -> str:
    return "-" if ends is None else " to ".join(map(_number, ends))


def _mean(values: list[float | None]) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    return _number(fmean(known)) + f" (in {len(known)} episodes)" * (len(known) < len(values))


def _number(value: float) -> str:
    """Format a number, with three digits for a rate such as 0.996."""
    return f"{value:.3g}" if abs(value) < 1 else format_return(value)


def _print_table(names: list[str], rows: list[list[str]]) -> None:
    table = Table(*(Column(printable(name), justify="right") for name in names), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(width=sys.maxsize, height=25, color_system=None, markup=False, emoji=False).print(table)  # never wrapped
