"""Checkpoint files: safetensors, with a JSON record in the header. docs/run-folder.md has the format."""

import json
import logging
import re
import shlex
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.messages import Checkpoint
from ray_a3c.runs.files import PARTIAL, unused_path, write_atomically
from ray_a3c.runs.folder import CONFIG, SUMMARY, RunDir, holds_run, run_path
from ray_a3c.runs.tables import PROGRESS

FORMAT_VERSION = 1
KEPT = 3
_STEP_NAME = r"step-[0-9]{12}\.safetensors"
logger = logging.getLogger("ray_a3c")


class DamagedCheckpoint(ConfigError):
    pass


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / "checkpoints"
        self.best_path = self.folder / "best.safetensors"

    def path(self, env_steps: int) -> Path:
        return self.folder / f"step-{env_steps:012d}.safetensors"

    def paths(self) -> list[Path]:
        """Oldest first. Files that the user named are not among them."""
        return self._named(_STEP_NAME)

    def save(self, state: Checkpoint, best: Checkpoint | None) -> None:
        self.folder.mkdir(exist_ok=True)
        if best is not None:
            _write(self.best_path, best)
        _write(self.path(state.record["env_steps"]), state)
        for old in self.paths()[:-KEPT]:
            old.unlink()

    def last(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none was ever written."""
        damage = []
        for path in reversed(self.paths()):
            try:
                state = read_checkpoint(path)
            except DamagedCheckpoint as error:
                damage.append(str(error))
            else:
                for problem in damage:
                    logger.warning("%s Using %s instead.", problem, path.name)
                return state
        if damage:
            raise ConfigError(f"no checkpoint is whole. {damage[0]}{self._what_is_left()}")
        if self._has_trained():
            raise ConfigError(
                f"the run in {self.folder.parent} has trained, but its checkpoints/step-* files are gone, so it "
                f"cannot go on from there.{self._what_is_left()}"
            )
        return None

    def last_or_best(self) -> Checkpoint:
        """For a reader that any of the run's policies will serve."""
        return self.load("last" if self.paths() else "best")

    def load(self, which: str) -> Checkpoint:
        if which not in ("last", "best"):
            raise ConfigError(f"checkpoint should be 'last' or 'best', not {which!r}.")
        # Until an episode ends there is no best.
        state = read_checkpoint(self.best_path) if which == "best" and self.best_path.exists() else self.last()
        if state is None:
            raise ConfigError(f"{self.folder.parent} holds no checkpoint.")
        return state

    def set_aside_after(self, env_steps: int) -> None:
        """Newer files than the one in use are damaged. They must not count among the few that are kept."""
        for path in self.paths():
            if path > self.path(env_steps):
                path.rename(unused_path(path.with_suffix(".damaged")))
        for partial in self._named(rf"({_STEP_NAME}|best\.safetensors){re.escape(PARTIAL)}"):
            partial.unlink()

    def _named(self, pattern: str) -> list[Path]:
        """Unlike `glob`, this does not take a folder that cannot be read for an empty one."""
        try:
            return sorted(path for path in self.folder.iterdir() if re.fullmatch(pattern, path.name))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ConfigError(f"cannot read {self.folder}: {error.strerror}.") from None

    def _has_trained(self) -> bool:
        """Each of these files gets its first bytes only after the first checkpoint."""
        paths = (self.best_path, self.folder.parent / SUMMARY, self.folder.parent / PROGRESS)
        return any(path.exists() and path.stat().st_size for path in paths)

    def _what_is_left(self) -> str:
        command = f"ray-a3c train --config {shlex.quote(str(self.folder.parent / CONFIG))}"
        if not self.best_path.exists():
            return f" To start it anew in another folder: {command}"
        return (
            " Its best policy is left, and --checkpoint best opens that. To start a new run from it: "
            f"{command} --warm-start {shlex.quote(str(self.best_path))}"
        )


def policy_of(checkpoint: Checkpoint) -> Checkpoint:
    """What `best.safetensors` keeps of a whole checkpoint."""
    arrays = {name: array for name, array in checkpoint.arrays.items() if name.startswith(("weights/", "statistics/"))}
    return Checkpoint(arrays, {key: checkpoint.record[key] for key in ("env_steps", "return_mean", "masked")})


def trained_as_atari(run_dir: Path) -> bool:
    """Version 0.1.0 gave Atari's preprocessing to every id of ALE's, and its records have no word on that."""
    checkpoints = Checkpoints(run_dir)
    has_one = checkpoints.paths() or checkpoints.best_path.exists()
    return bool(has_one) and checkpoints.last_or_best().record.get("atari", True)


def read_warm_start(source: RunDir) -> Checkpoint:
    """The arrays of one checkpoint file, or of a run's last checkpoint, or else of its best."""
    path = run_path(source)
    if path.is_file():
        return Checkpoint(read_checkpoint(path).arrays, {})
    if not holds_run(path):
        raise ConfigError(f"warm_start: {source} is not a run folder or a checkpoint file.")
    checkpoints = Checkpoints(path)
    arrays = checkpoints.last_or_best().arrays
    if not checkpoints.paths():
        logger.warning("%s has no last checkpoint, so this run starts from its best", source)
    return Checkpoint(arrays, {})


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata()
            if int(header["format_version"]) > FORMAT_VERSION:
                raise ConfigError(
                    f"{path} has format version {header['format_version']}, and this ray_a3c reads up to "
                    f"{FORMAT_VERSION}. Upgrade ray_a3c."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(arrays, header["record"]):
            raise ValueError("its checksum is wrong")
        return Checkpoint(arrays, json.loads(header["record"]))
    except ConfigError:
        raise
    except OSError as error:  # the file may be whole, so an older one must not take its place
        raise ConfigError(f"cannot read {path}: {error.strerror or error}. Try again once it can be read.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}).") from None


def _write(path: Path, state: Checkpoint) -> None:
    arrays = {name: np.require(array, requirements="C") for name, array in state.arrays.items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise TrainingError(f"{name} is no longer finite, so no checkpoint was written. Try a lower lr.")
    record = json.dumps(state.record)
    header = {"format_version": str(FORMAT_VERSION), "record": record, "crc32": _checksum(arrays, record)}
    write_atomically(path, safetensors.numpy.save(arrays, header))


def _checksum(arrays: dict[str, np.ndarray], record: str) -> str:
    checksum = zlib.crc32(record.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"
