"""What becomes of an env that seems to break a convention."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from ray_a3c.errors import ConfigError, logger


@dataclass(frozen=True)
class Findings:
    strict: bool = True
    warn: Callable[[str], None] = field(default_factory=lambda: functools.cache(logger.warning))
    """For advice, where the result is right as it is."""

    def refuse(self, problem: str) -> None:
        """Refuse what would give a wrong result. Without `strict_env` this only warns, and the caller goes on."""
        if self.strict:
            raise ConfigError(f"{problem} (If it is meant, set strict_env to false.)")
        self.warn(problem)
