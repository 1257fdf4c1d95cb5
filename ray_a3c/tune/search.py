"""Running a search file: the checks before Ray starts, and the files that it ends with."""

import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ray_a3c.config.files import config_text, plain
from ray_a3c.config.settings import RESOURCE, Config, settings_with
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.inference.evaluation import evaluate
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunFolder, require_empty
from ray_a3c.runs.recorder import writing
from ray_a3c.runs.scores import RETURN_MEAN, Metric, with_ratings
from ray_a3c.runs.settings import saved_settings
from ray_a3c.runs.tables import encode_rows
from ray_a3c.training import resolve
from ray_a3c.tune.ranking import RankedConfig, rank
from ray_a3c.tune.search_file import SEARCH, Search
from ray_a3c.tune.trials import trial_config, trials_that_fit

BEST = "best.yaml"
RESULTS = "results.csv"
GAMES = 200


def run_search(search: Search, resume: bool, say: Callable[[str], None]) -> list[RankedConfig]:
    record = search.folder / SEARCH
    address = search.config.get("address")
    description = _description(search)
    if not record.is_file():
        require_empty(search.folder, "folder")
        _require_equal_sizes(search)
    elif not resume:
        raise ConfigError(f"{search.folder} already holds a search. Pass --resume, or set another folder.")
    elif json.loads(record.read_text(encoding="utf-8")) != json.loads(description):
        raise ConfigError(f"the file has changed since the search in {search.folder} began. Set another folder.")
    configs = [trial_config(settings) for settings in search.corners()]
    if not address:
        for config in configs:
            machine = resolve.this_machine(config)
            trials_that_fit(config, machine, machine.nodes[0])

    from ray_a3c.runtime.cluster.placement import Cluster
    from ray_a3c.runtime.cluster.session import ray_session
    from ray_a3c.tune.trainable import resources_here
    from ray_a3c.tune.tuner import fit

    folder = RunFolder(search.folder)
    try:
        with ray_session(address):
            at_once = min(trials_that_fit(each, Cluster(each.mode).capacity, resources_here()) for each in configs)
            say(f"{search.trials} trials, of which {at_once} fit at once. Folder: {search.folder}")
            write_output(record, description.encode())
            try:
                trials, failures = fit(search, at_once, say)
            except Exception:
                _require_room(search.folder)
                raise
            if failures:
                _require_room(search.folder)
    finally:
        folder.release()
    if not trials:
        raise TrainingError(f"every trial failed. The first:\n{failures[0]}")
    for failure in failures:
        say(f"A trial failed: {failure.strip().splitlines()[-1]}")
    metric = search.ranked_by
    if search.metric is None and with_ratings(metric, [trial.run_dir for trial in trials]) != metric:
        metric = Metric("return against random")  # ratings are each on their own run's scale
        trials = [
            replace(trial, score=evaluate(trial.run_dir, GAMES, opponent="random").return_mean) for trial in trials
        ]
        if search.is_steered:
            say("The search was steered by the return, which says nothing in self-play. Next time, set eval_steps.")
    if metric.column != RETURN_MEAN and all(math.isnan(trial.score) for trial in trials):
        advice = "" if search.is_steered else " Set another metric and pass --resume, which trains nothing again."
        raise ConfigError(metric.missing(trials[0].run_dir) + advice)
    ranking = rank(trials, metric, solved_first=search.metric is None)
    _write_results(search, ranking)
    return ranking


def _require_room(folder: Path) -> None:
    """Name a full disk as the cause of a failure. Tune only stumbles over the files that it could not finish."""
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(2**20))
        file.flush()


def _description(search: Search) -> str:
    """The JSON that identifies a search. Its folder, its cluster's address, and a metric that only ranks may change."""
    fields = search.model_dump(exclude=set() if search.metric and search.is_steered else {"metric"})
    return json.dumps(plain({**fields, "folder": None, "config": {**search.config, "address": None}}))


def _require_equal_sizes(search: Search) -> None:
    for key in settings_with(RESOURCE):
        if search.scheduler == "pbt" and key in search.space and len(set(search.space[key].values)) > 1:
            raise ConfigError(
                f"pbt cannot search over {key}: a trial takes its donor's settings, but keeps the CPUs and GPUs "
                f"that it started with. Set {key} under 'config', or use scheduler: asha."
            )


def _write_results(search: Search, ranking: list[RankedConfig]) -> None:
    best = Config(**saved_settings(ranking[0].trials[0].run_dir))
    write_output(search.folder / BEST, config_text(best.replace(device=search.config.get("device", "auto"))).encode())
    rows: list[list[object]] = [
        [
            *(place, trial.return_mean, trial.env_steps, *trial.settings.values()),
            trial.run_dir.relative_to(search.folder),
            *(trial.score, ranked.score_mean, ranked.score_std, len(ranked.trials)),
        ]
        for place, ranked in enumerate(ranking, start=1)
        for trial in ranked.trials
    ]
    header: list[object] = ["rank", "return_mean", "env_steps", *search.space, "run_dir"]
    header += ["score", "score_mean", "score_std", "seeds"]
    write_output(search.folder / RESULTS, encode_rows(list(map(_as_text, row)) for row in [header, *rows]))


def _as_text(cell: object) -> object:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
