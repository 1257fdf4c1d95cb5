"""The ways in which a call can fail, the logger for warnings, and the wording that their messages share."""

import difflib
import logging
import re
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` without the control characters by which an env's or a file's words could command a terminal."""
    return _CONTROLS.sub("", text)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logger = logging.getLogger("ray_a3c")
logger.addFilter(_make_printable)


class ConfigError(ValueError):
    """The input is wrong, and the message says how to mend it. The command line exits with 2."""


class TrainingError(RuntimeError):
    """The run could not go on, and the message says why. The command line exits with 1."""


class RayDied(TrainingError):
    """The Ray of this node is gone, and every actor with it."""


class LearnerLost(Exception):
    """The learner died or stopped answering. The driver restores it, so users never see this."""


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest known word, with a leading space, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"this needs the '{extra}' extra ({error}). In the checkout: pip install '.[{extra}]'"
        ) from None
