"""Checkpoint files: safetensors, with a JSON record in the header. docs/run-folder.md has the format."""

import json
import logging
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ray_a3c.errors import ConfigError, TrainingError
from ray_a3c.rl.messages import State
from ray_a3c.runs.files import PARTIAL, write_atomically

FORMAT_VERSION = 1
KEPT = 3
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
        """Oldest first."""
        return sorted(self.folder.glob("step-*.safetensors"))

    def save(self, state: State, best: State | None) -> None:
        self.folder.mkdir(exist_ok=True)
        if best is not None:
            _write(self.best_path, best)
        _write(self.path(state.record["env_steps"]), state)
        for old in self.paths()[:-KEPT]:
            old.unlink()

    def last(self) -> State | None:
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
            raise ConfigError(f"no checkpoint is whole. {damage[0]}")
        return None

    def load(self, which: str) -> State:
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
                path.replace(self.folder / "damaged")
        for partial in self.folder.glob(f"*{PARTIAL}"):
            partial.unlink()


def read_checkpoint(path: Path) -> State:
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
        return State(arrays, json.loads(header["record"]))
    except ConfigError:
        raise
    except PermissionError:
        raise ConfigError(f"cannot read {path}: permission denied.") from None
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"{path} is damaged ({error}).") from None


def _write(path: Path, state: State) -> None:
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
