"""The record of faults that a run outlived."""

import time
from pathlib import Path

from ray_a3c.errors import logger

MAX_LOG_BYTES = 1_000_000
MAX_FAULT_CHARACTERS = 20_000
MAX_WARNINGS = 20


class FaultLog:
    """Writes each fault whole to faults.log, of which two are kept. The first few are also warnings."""

    def __init__(self, run_dir: Path) -> None:
        self._path = run_dir / "faults.log"
        self._warnings = 0
        self._said: set[str] = set()

    def warn_once(self, warning: str) -> None:
        """Log a warning, unless another worker has given the same one."""
        if warning not in self._said and len(self._said) < 5 * MAX_WARNINGS:
            self._said.add(warning)
            logger.warning("%s", warning)

    def add(self, fault: str) -> None:
        self._warnings += 1
        if self._warnings <= MAX_WARNINGS:
            logger.warning("%s", fault.partition("\n")[0][:500])
        if self._warnings == MAX_WARNINGS:
            logger.warning("further faults go only to %s", self._path)
        if self._path.exists() and self._path.stat().st_size > MAX_LOG_BYTES:
            self._path.replace(self._path.with_suffix(".log.1"))
        with open(self._path, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {fault[:MAX_FAULT_CHARACTERS]}\n")
