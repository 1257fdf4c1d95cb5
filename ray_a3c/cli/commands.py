"""The commands, and the exit status of each way to end."""

import contextlib
import dataclasses
import errno
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from ray_a3c.cli.display import WarningHandler, describe_end, output_to_stderr, progress_display, say
from ray_a3c.cli.flags import WithSeeds, flag_settings, seed_list, setting_flags
from ray_a3c.cli.results import evaluation_record, print_comparison, print_evaluation, print_ranking
from ray_a3c.config.presets import with_following
from ray_a3c.config.settings import Config, overridden
from ray_a3c.errors import ConfigError, TrainingError, logger, printable
from ray_a3c.runs.files import strict_json


def _choice(flag: str, *words: str) -> Any:
    return click.option(flag, type=click.Choice(words, case_sensitive=False), default=words[0], show_default=True)


checkpoint_option = click.option(
    "--checkpoint",
    type=click.Choice(["last", "best"], case_sensitive=False),
    help="By default best where held-out evaluation chose it, and otherwise last.",
)
trust_option = click.option("--trust-code", is_flag=True, help="Import the code that a lone file or an opponent names.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
run_dirs_argument = click.argument("run_dirs", metavar="RUN_DIR...", nargs=-1, required=True)
x_option = _choice("--x", "steps", "frames", "seconds")


class Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        try:
            try:
                return super().main(*arguments, **options)
            finally:
                print(end="", flush=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would fail again as it exits
            sys.exit(f"error: cannot write {error.filename or 'the output'}: {error.strerror}.")

    def invoke(self, context: click.Context) -> Any:
        logger.handlers = [WarningHandler()]
        logger.propagate = False
        try:
            return super().invoke(context)
        except click.UsageError as error:
            message, status = error.format_message(), 2
        except (ConfigError, TrainingError) as error:
            message, status = str(error), 2 if isinstance(error, ConfigError) else 1
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        click.echo(f"error: {printable(message)}", err=True)
        sys.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ray-a3c")
def main() -> None:
    """Train actor-critic policies on Ray."""


@main.command(cls=WithSeeds)
@click.argument("env_id", metavar="[ENV]", required=False)
@click.option("--config", "config_file", metavar="FILE", help="Settings in YAML or JSON. Flags override them.")
@click.option("--resume", "resuming", is_flag=True, help="Continue run_dir if it holds a run.")
@click.option("--seeds", metavar="N...", help="Train one run for each seed, side by side, in RUN_DIR/seed-N.")
@setting_flags
def train(env_id: str | None, config_file: str | None, resuming: bool, seeds: str | None, **flags: str | None) -> None:
    """Train on ENV, such as CartPole-v1 or PongNoFrameskip-v4."""
    from ray_a3c.runs.settings import read_settings

    if env_id is not None and flags["env"] not in (None, env_id):
        raise ConfigError(f"two envs are named: '{env_id}' and '{flags['env']}'.")
    settings = read_settings(config_file) if config_file is not None else {}
    changes = flag_settings({**flags, "env": flags["env"] if env_id is None else env_id})
    config = Config(**overridden(settings, with_following(settings, changes)))
    if seeds is None:
        _run(config, resuming)
    elif "seed" in changes:
        raise ConfigError("--seed and --seeds are both given. Leave one out.")
    else:
        _run_seeds(config, seed_list(seeds), resuming)


@main.command()
@click.argument("folder", metavar="RUN_DIR")
@setting_flags
def resume(folder: str, **flags: str | None) -> None:
    """Continue a run from its last whole checkpoint."""
    from ray_a3c.analysis.groups import seed_runs
    from ray_a3c.runs.folder import holds_run, run_path
    from ray_a3c.training.trainer import resume_config

    if not holds_run(run_path(folder)) and (runs := seed_runs(run_path(folder))):
        seeds = " ".join(run.name.removeprefix("seed-") for run in runs)
        raise ConfigError(
            f"{folder} holds several seeds. Resume one of its folders, or repeat the train command with "
            f"--seeds {seeds} --run-dir {shlex.quote(folder)} --resume."
        )
    if flags["run_dir"] is not None:
        raise ConfigError("run_dir cannot change in a resume. Move or copy the folder, and resume it there.")
    _run(resume_config(folder, flag_settings(flags)), resuming=True)


@main.command()
@click.argument("run_dir")
@click.option("--episodes", default=10, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--greedy", is_flag=True, help="Take the most likely action, and do not sample.")
@checkpoint_option
@click.option("--max-steps", type=int, help="End an episode after this many steps. By default only an endless one is.")
@click.option("--env-kwargs", metavar="JSON", help="Keyword arguments for the env, laid over the run's.")
@click.option("--policy", metavar="MODULE:FUNCTION", help="Score this function, or 'random', and not the run's policy.")
@click.option("--baseline", metavar="MODULE:FUNCTION", help="Also score this function, or 'random', and compare.")
@click.option("--opponent", metavar="WHO", help="Play against 'random', another run, or a MODULE:FUNCTION.")
@click.option("--video", metavar="DIR", help="Write a video of each episode to this folder.")
@trust_option
@json_option
def evaluate(run_dir: str, as_json: bool, baseline: str | None, env_kwargs: str | None, **options: Any) -> None:
    """Score the policy of RUN_DIR, which is a run folder or a checkpoint file."""
    from ray_a3c.inference.evaluation import evaluate

    if baseline is not None and options["episodes"] < 2:
        raise ConfigError("--baseline needs 2 episodes or more, for an interval.")
    options = {name: value for name, value in options.items() if value is not None}
    options |= flag_settings({"env_kwargs": env_kwargs})
    with output_to_stderr():
        as_baseline: dict[str, Any] = {**options, "policy": baseline, "video": None}
        other = None if baseline is None else evaluate(run_dir, **as_baseline)
        result = evaluate(run_dir, **options)
    if as_json:
        print(strict_json(evaluation_record(result, other)))
    else:
        print_evaluation(result, other, of_checkpoint="policy" not in options)


@main.command()
@run_dirs_argument
@x_option
@click.option("--output", metavar="FILE", default="returns.png", show_default=True)
def plot(run_dirs: tuple[str, ...], x: str, output: str) -> None:
    """Draw learning curves, with the seeds of one config as a mean and a band."""
    from ray_a3c.analysis.plots import plot

    say(f"Wrote {plot(run_dirs, x=x, output=output)}")


@main.command()
@run_dirs_argument
@click.option("--metric", metavar="COLUMN", help="A column of progress.csv, with a leading - if lower is better.")
@click.option("--output", metavar="FILE", help="Also draw the groups' curves, with their intervals, to this file.")
@checkpoint_option
@x_option
@json_option
def compare(run_dirs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Group runs by their settings, and compare each group with the first."""
    from ray_a3c.analysis.comparison import compare

    comparison = compare(run_dirs, **options)
    if as_json:
        print(strict_json(dataclasses.asdict(comparison)))
    else:
        print_comparison(comparison)


@main.command()
@click.argument("run_dir")
@click.option("--onnx", metavar="FILE", required=True)
@checkpoint_option
@click.option(
    "--extra-output",
    "extra_outputs",
    type=click.Choice(["value", "log_prob", "probabilities"], case_sensitive=False),
    multiple=True,
    help="A further output. Repeat the flag for several.",
)
@click.option("--agent", metavar="NAME", help="In a run with several agents, the one whose policy to write.")
@click.option("--greedy/--sample", default=None, help="By default greedy, unless the env shows that to be much worse.")
@trust_option
def export(run_dir: str, onnx: str, **options: Any) -> None:
    """Write the policy of RUN_DIR, which is a run folder or a checkpoint file, as one ONNX file."""
    from ray_a3c.inference.onnx import export

    with output_to_stderr():
        path = export(run_dir, onnx, **options)
    say(f"Wrote {path}")


@main.command()
@click.argument("file")
@click.option("--resume", "resuming", is_flag=True, help="Continue the search if its folder holds one.")
def tune(file: str, resuming: bool) -> None:
    """Run the search that FILE describes."""
    from ray_a3c.tune.search import BEST, run_search
    from ray_a3c.tune.search_file import read_search

    search = read_search(file)
    with _if_interrupted(["tune", file, "--resume"]):
        ranking = run_search(search, resuming, say)
    print_ranking(ranking)
    say(f"To train with the best: ray-a3c train --config {shlex.quote(str(search.folder / BEST))}")


@contextlib.contextmanager
def _if_interrupted(arguments: list[str]) -> Iterator[None]:
    """Print the command that goes on, if a signal ends the block."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        say(f"Interrupted. To go on: ray-a3c {shlex.join(arguments)}", file=sys.stderr)
        raise


def _run(config: Config, resuming: bool) -> None:
    from ray_a3c.training.trainer import Trainer

    trainer = Trainer(config, resume=resuming)
    config = trainer.config
    with _if_interrupted(["resume", str(trainer.run_dir)]), trainer:
        say(
            f"Training {config.env}: {config.mode}, {config.workers} worker(s), preset {config.preset}, "
            f"learner on {trainer.summary['device']}.\nRun folder: {trainer.run_dir}",
        )
        with progress_display(config, trainer.summary["seconds"]) as show:
            while not trainer.done:
                show(trainer.step())
    say(describe_end(trainer.summary))


def _run_seeds(config: Config, seeds: list[int], resuming: bool) -> None:
    from ray_a3c.analysis.comparison import compare
    from ray_a3c.cli.seeds import plan_seeds, train_seeds
    from ray_a3c.runs.folder import new_run_path, run_path

    if resuming and config.run_dir is None:
        raise ConfigError("--resume needs a run_dir, to know which runs to continue.")
    folder = run_path(config.run_dir) if config.run_dir else new_run_path(config)
    configs, at_once = plan_seeds(config, seeds, folder, resuming)
    say(f"Training {config.env}: {len(seeds)} seed(s), {at_once} at once.\nFolder: {folder}")
    arguments = ["train", *click.get_current_context().meta["arguments"]]
    arguments += ["--run-dir", str(folder)] * (config.run_dir is None) + ["--resume"] * (not resuming)
    with _if_interrupted(arguments):
        train_seeds(configs, at_once, resuming)
    with contextlib.suppress(ConfigError):  # runs that were too short to have a score
        print_comparison(compare(folder))
