"""A run's checkpoint files: safetensors, with a JSON record and a checksum in the header."""

import json
import re
import shlex
import shutil
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ray_a3c.errors import ConfigError, TrainingError, logger
from ray_a3c.runs import migrate
from ray_a3c.runs.checkpoint_format import VERSION, Checkpoint, PolicyFile, decode, encode
from ray_a3c.runs.files import PARTIAL, unused_path, write_atomically
from ray_a3c.runs.folder import CONFIG, SUMMARY, RunDir, holds_run, run_path
from ray_a3c.runs.tables import EPISODES, PROGRESS

KEPT = 3
_STEP_NAME = r"step-[0-9]{12}\.safetensors"


class DamagedCheckpoint(ConfigError):
    pass


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / "checkpoints"
        self.best_path = self.folder / "best.safetensors"

    def path(self, env_steps: int) -> Path:
        return self.folder / f"step-{env_steps:012d}.safetensors"

    def paths(self) -> list[Path]:
        """The run's own checkpoints, oldest first."""
        return self._named(_STEP_NAME)

    def save(self, checkpoint: Checkpoint, best: PolicyFile | None) -> None:
        self.folder.mkdir(exist_ok=True)
        if best is not None:
            _write(self.best_path, best)
        _write(self.path(checkpoint.policy.env_steps), checkpoint)
        for old in set(self.paths()[:-KEPT]).difference(map(self.path, checkpoint.kept)):
            old.unlink()

    def keep_best(self) -> PolicyFile | None:
        """Read the best policy, and copy it to a file of its own, as another measure is about to choose the best."""
        if not self.best_path.exists():
            return None
        best = read_checkpoint(self.best_path)
        _write(self.folder / f"best-{best.policy.env_steps:012d}.safetensors", best)
        return best

    def last(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none was ever written."""
        damage = []
        for path in reversed(self.paths()):
            try:
                state = read_checkpoint(path)
                if not isinstance(state, Checkpoint):
                    raise DamagedCheckpoint(f"{path} holds a policy alone.")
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

    def last_or_best(self) -> PolicyFile:
        return self.load("best" if self.best_path.exists() and not self.paths() else "last")

    def load(self, which: str | None) -> PolicyFile:
        """Read `last` or `best`. None means `best` where held-out evaluation chose it, and otherwise `last`."""
        if which not in ("last", "best", None):
            raise ConfigError(f"checkpoint should be 'last' or 'best', not {which!r}.")
        if which != "best":
            if (last := self.last()) is None:
                raise ConfigError(f"{self.folder.parent} holds no checkpoint.")
            if which == "last" or not (last.held_out and last.held_out.chose_best):
                return last
        if not self.best_path.exists():
            raise ConfigError(
                f"{self.folder.parent} has no best checkpoint: no episode or evaluation has ended, or "
                f"{self.best_path.name} is gone. For the newest weights, ask for the checkpoint 'last'."
            )
        return read_checkpoint(self.best_path)

    def set_aside_after(self, env_steps: int) -> None:
        """Rename the damaged files that are newer than the one in use, so that they do not count among those kept."""
        for path in self.paths():
            if path > self.path(env_steps):
                path.rename(unused_path(path.with_suffix(".damaged")))
        for partial in self._named(rf"({_STEP_NAME}|best\.safetensors){re.escape(PARTIAL)}"):
            partial.unlink()

    def _named(self, pattern: str) -> list[Path]:
        """The files whose names match. Unlike `glob`, this raises if the folder cannot be read."""
        try:
            return sorted(path for path in self.folder.iterdir() if re.fullmatch(pattern, path.name))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ConfigError(f"cannot read {self.folder}: {error.strerror}.") from None

    def _has_trained(self) -> bool:
        """Whether a file has bytes that it gets only after the first checkpoint."""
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


def copy_run(source: Path, target: Path) -> None:
    """Copy a run's settings, its tables, and its last and best checkpoints."""
    checkpoints = Checkpoints(source)
    Checkpoints(target).folder.mkdir(parents=True, exist_ok=True)
    tables = [source / name for name in (CONFIG, PROGRESS, EPISODES, SUMMARY)]
    for path in (*tables, checkpoints.best_path, checkpoints.paths()[-1]):
        if path.exists():
            shutil.copyfile(path, target / path.relative_to(source))


def read_warm_start(source: RunDir) -> PolicyFile:
    """Read one checkpoint file, or a run's last checkpoint, or else its best."""
    path = run_path(source)
    if path.is_file():
        return read_checkpoint(path)
    if not holds_run(path):
        raise ConfigError(f"warm_start: {source} is not a run folder or a checkpoint file.")
    checkpoints = Checkpoints(path)
    file = checkpoints.last_or_best()
    if not checkpoints.paths():
        logger.warning("%s has no last checkpoint, so this run starts from its best", source)
    return file


def read_checkpoint(path: Path) -> PolicyFile:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata()
            if (version := int(header["format_version"])) > VERSION:
                raise ConfigError(
                    f"{path} has format version {version}, and this ray_a3c reads up to {VERSION}. Upgrade ray_a3c."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(arrays, header["record"]):
            raise ValueError("its checksum is wrong")
        record = json.loads(header["record"])
    except ConfigError:
        raise
    except OSError as error:  # the file may be whole, so an older one must not take its place
        raise ConfigError(f"cannot read {path}: {error.strerror or error}. Try again once it can be read.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}).") from None
    if version == 1:
        arrays, record = migrate.checkpoint(path, arrays, record)
    return decode(arrays, record)


def _write(path: Path, file: PolicyFile) -> None:
    arrays, fields = encode(file)
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise TrainingError(f"{name} is no longer finite, so no checkpoint was written. Try a lower lr.")
    record = json.dumps(fields)
    header = {"format_version": str(VERSION), "record": record, "crc32": _checksum(arrays, record)}
    write_atomically(path, safetensors.numpy.save(arrays, header))


def _checksum(arrays: dict[str, np.ndarray], record: str) -> str:
    checksum = zlib.crc32(record.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return f"{checksum:08x}"
