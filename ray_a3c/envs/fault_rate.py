"""The limit on steady faults, which would hide from the policy what its actions do."""

from ray_a3c.errors import TrainingError

STEPS_TO_FORGIVE = 1000
"""So many good steps make up for one fault."""
SPARE_FAULTS = 20
"""A run outlives so many that are not made up for."""


class FaultRate:
    def __init__(self, what: str) -> None:
        self._what = what
        self._forgiven_at = 0
        """The step by which every fault will have been made up for."""

    def count(self, fault: str, steps: int, spare: int) -> None:
        """Raise if faults keep coming. `spare` more are allowed, as all envs or workers may fail at once."""
        self._forgiven_at = max(self._forgiven_at, steps) + STEPS_TO_FORGIVE
        if self._forgiven_at > steps + STEPS_TO_FORGIVE * (SPARE_FAULTS + spare + 1):
            raise TrainingError(
                f"the {self._what} keep failing, more than once in {STEPS_TO_FORGIVE:,} steps. The policy never sees "
                f"those steps, so it would take an action that fails for a safe one. The latest was in {fault}"
            ) from None
