"""What a worker is doing outside its envs, so that another thread can tell a hang from a slow model."""

import contextlib
import time
from collections.abc import Iterator

FIRST_PATIENCE = 600.0
"""The first time, a model may be downloaded or compiled."""
LEAST_PATIENCE = 20.0
PATIENCE_RATIO = 20


class WorkTimer:
    def __init__(self) -> None:
        self.current: tuple[str, float, float] | None = None
        """The work that is under way, when it began or last moved on, and the seconds that it may take."""
        self._longest: dict[str, float] = {}

    @contextlib.contextmanager
    def timing(self, work: str) -> Iterator[None]:
        self._begin(work)
        try:
            yield
            self.lap()
        finally:
            self.current = None

    def lap(self) -> None:
        """Note that the work has moved on, and time it anew."""
        if self.current is not None:
            work, since, _ = self.current
            self._longest[work] = max(self._longest.get(work, 0.0), time.monotonic() - since)
            self._begin(work)

    def patience(self, work: str) -> float:
        """The seconds that this work may take: many times the longest that it has taken."""
        longest = self._longest.get(work)
        return FIRST_PATIENCE if longest is None else max(LEAST_PATIENCE, PATIENCE_RATIO * longest)

    def _begin(self, work: str) -> None:
        self.current = work, time.monotonic(), self.patience(work)
