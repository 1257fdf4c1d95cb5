"""The commands, and the exit status of each way to end."""

import dataclasses
import json
import logging
import shlex
import signal
import sys
from typing import Any

import click

from ray_a3c.cli.display import Warnings, describe_end, describe_standings, output_to_stderr, progress_display
from ray_a3c.cli.flags import flag_settings, setting_flags
from ray_a3c.config import Config
from ray_a3c.config_files import read_settings
from ray_a3c.errors import ConfigError, TrainingError

checkpoint_option = click.option(
    "--checkpoint",
    type=click.Choice(["last", "best"], case_sensitive=False),
    default="last",
    show_default=True,
)


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        logger = logging.getLogger("ray_a3c")
        logger.handlers, logger.propagate = [Warnings()], False
        try:
            return super().invoke(context)
        except click.UsageError as error:
            message, status = error.format_message(), 2
        except (ConfigError, TrainingError) as error:
            message, status = str(error), 2 if isinstance(error, ConfigError) else 1
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        click.echo(f"error: {message}", err=True)
        sys.exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="ray-a3c")
def main() -> None:
    """Train actor-critic policies on Ray."""


@main.command()
@click.argument("env_id", metavar="[ENV]", required=False)
@click.option("--config", "config_file", metavar="FILE", help="Settings in YAML or JSON. Flags override them.")
@click.option("--resume", "resuming", is_flag=True, help="Continue run_dir if it holds a run.")
@setting_flags
def train(env_id: str | None, config_file: str | None, resuming: bool, **flags: str | None) -> None:
    """Train on ENV, such as CartPole-v1 or PongNoFrameskip-v4."""
    if env_id is not None and flags["env"] not in (None, env_id):
        raise ConfigError(f"two envs are named: '{env_id}' and '{flags['env']}'.")
    settings = read_settings(config_file) if config_file is not None else {}
    settings |= flag_settings({**flags, "env": flags["env"] if env_id is None else env_id})
    _run(Config(**settings), resuming)


@main.command()
@click.argument("folder", metavar="RUN_DIR")
@setting_flags
def resume(folder: str, **flags: str | None) -> None:
    """Continue a run from its last whole checkpoint."""
    from ray_a3c.training import resume_config

    if flags["run_dir"] is not None:
        raise ConfigError("run_dir cannot change in a resume. Move or copy the folder, and resume it there.")
    _run(resume_config(folder, flag_settings(flags)), resuming=True)


@main.command()
@click.argument("run_dir")
@click.option("--episodes", default=10, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--greedy", is_flag=True, help="Take the most likely action, and do not sample.")
@checkpoint_option
@click.option("--max-steps", type=int, help="End an episode after this many steps.  [default: 27000]")
@click.option("--video", metavar="DIR", help="Film each episode to this folder.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def evaluate(run_dir: str, as_json: bool, **options: Any) -> None:
    """Score a run's policy."""
    from ray_a3c.evaluation import evaluate

    with output_to_stderr():
        result = evaluate(run_dir, **{name: value for name, value in options.items() if value is not None})
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(f"Mean return {result.return_mean:,.2f} +/- {result.return_std:,.2f} over {len(result.returns)} episodes.")
    if result.capped:
        print(f"{result.capped} of them reached the step cap (--max-steps), and were ended there.")


@main.command()
@click.argument("run_dirs", metavar="RUN_DIR...", nargs=-1, required=True)
@click.option(
    "--x", type=click.Choice(["steps", "frames", "seconds"], case_sensitive=False), default="steps", show_default=True
)
@click.option("--output", metavar="FILE", default="returns.png", show_default=True)
def plot(run_dirs: tuple[str, ...], x: str, output: str) -> None:
    """Draw learning curves, with the seeds of one config as a mean and a band."""
    from ray_a3c.runs.plots import plot

    print(f"Wrote {plot(run_dirs, x=x, output=output)}")


@main.command()
@click.argument("run_dir")
@click.option("--onnx", metavar="FILE", required=True)
@checkpoint_option
def export(run_dir: str, onnx: str, checkpoint: str) -> None:
    """Write a run's policy as one ONNX file."""
    from ray_a3c.onnx_export import export

    print(f"Wrote {export(run_dir, onnx, checkpoint=checkpoint)}")


@main.command()
@click.argument("file")
@click.option("--resume", "resuming", is_flag=True, help="Continue the search if its folder holds one.")
def tune(file: str, resuming: bool) -> None:
    """Run the search that FILE describes."""
    from ray_a3c.tune.search import BEST, run_search
    from ray_a3c.tune.search_file import read_search

    search = read_search(file)
    print(describe_standings(run_search(search, resuming, say=lambda line: print(line, flush=True))))
    print(f"To train with the best: ray-a3c train --config {shlex.quote(str(search.folder / BEST))}")


def _run(config: Config, resuming: bool) -> None:
    from ray_a3c.trainer import Trainer

    trainer = Trainer(config, resume=resuming)
    config = trainer.config
    try:
        with trainer:
            print(
                f"Training {config.env}: {config.mode}, {config.workers} worker(s), preset {config.preset}, "
                f"learner on {trainer.summary['device']}.\nRun folder: {trainer.run_dir}",
                flush=True,
            )
            with progress_display(config, trainer.summary["seconds"]) as show:
                while not trainer.done:
                    show(trainer.step())
    except (KeyboardInterrupt, SystemExit):
        print(f"Interrupted. To go on: ray-a3c resume {shlex.quote(str(trainer.run_dir))}", file=sys.stderr)
        raise
    print(describe_end(trainer.summary))
