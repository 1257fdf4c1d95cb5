"""Running a search file: the checks before Ray starts, and the files that it ends with."""

import json
from collections.abc import Callable
from dataclasses import asdict

from ray_a3c import planning
from ray_a3c.config import Config
from ray_a3c.config_files import config_text
from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.runs.files import write_output
from ray_a3c.runs.folder import RunFolder, require_empty, saved_settings
from ray_a3c.runs.tables import encode_rows
from ray_a3c.tune.ranking import Standing, rank
from ray_a3c.tune.search_file import Search
from ray_a3c.tune.trials import trial_config, trials_that_fit

SEARCH, BEST, RESULTS = "search.json", "best.yaml", "results.csv"


def run_search(search: Search, resume: bool, say: Callable[[str], None]) -> list[Standing]:
    record, address = search.folder / SEARCH, search.config.get("address")
    # The folder may move, and a cluster's address may change, without making it another search.
    description = json.dumps({**asdict(search), "folder": None, "config": {**search.config, "address": None}})
    if not record.is_file():
        require_empty(search.folder, "folder")
    elif not resume:
        raise ConfigError(f"{search.folder} already holds a search. Pass --resume, or set another folder.")
    elif json.loads(record.read_text(encoding="utf-8")) != json.loads(description):
        raise ConfigError(f"the file has changed since the search in {search.folder} began. Set another folder.")
    configs = [trial_config(settings) for settings in search.corners()]
    if not address:
        for config in configs:
            trials_that_fit(config, planning.this_machine(config))

    from ray_a3c.runtime.cluster import Cluster
    from ray_a3c.runtime.session import ray_session
    from ray_a3c.tune.tuner import fit

    folder = RunFolder(search.folder)
    try:
        with ray_session(address):
            at_once = min(trials_that_fit(config, Cluster(config.mode).capacity) for config in configs)
            say(f"{search.trials} trials, of which {at_once} fit at once. Folder: {search.folder}")
            write_output(record, description.encode())
            trials, failures = fit(search, at_once, say)
    finally:
        folder.release()
    if not trials:
        raise TrainingError(f"every trial failed. The first:\n{failures[0]}")
    for failure in failures:
        say(f"A trial failed: {failure.strip().splitlines()[-1]}")
    standings = rank(trials)
    _write_results(search, standings)
    return standings


def _write_results(search: Search, standings: list[Standing]) -> None:
    best = Config(**saved_settings(standings[0].trials[0].run_dir))
    write_output(search.folder / BEST, config_text(best.replace(device=search.config.get("device", "auto"))).encode())
    rows: list[list[object]] = [
        [place, trial.return_mean, trial.env_steps, *trial.settings.values(), trial.run_dir.relative_to(search.folder)]
        for place, standing in enumerate(standings, start=1)
        for trial in standing.trials
    ]
    header: list[object] = ["rank", "return_mean", "env_steps", *search.space, "run_dir"]
    write_output(search.folder / RESULTS, encode_rows(list(map(_as_text, row)) for row in [header, *rows]))


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
