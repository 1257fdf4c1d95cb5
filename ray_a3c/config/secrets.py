"""Keeping credentials out of what is handed on: checkpoints, ONNX files, trackers and labels."""

import re
from typing import Any

from ray_a3c.config.import_paths import NO_PATH

SECRET = f"{NO_PATH} secret"
"""It stands for a secret, which must then be passed again like any argument that was not saved."""

_PASSWORD = re.compile(r"passw|passphrase|passcode|\b(pwd|pw|pin)\b")
_CREDENTIAL = re.compile(
    r"token(?!iz)|secret|credential|cookie|bearer|signature|licen[cs]e|authori[sz]ation|session"
    r"|\b(auth|oauth|pass|creds?|login|jwt|pat|sas|dsn)\b"
    r"|(api|access|private|app|client|account|auth|service|subscription|master|signing|encryption|ssh|sdk) ?key"
)
_SECRET_TEXT = re.compile(
    r"://[^/\s]+@|(?i:(key|token|secret|passw\w*|pwd|sig\w*|auth\w*)[\"']?\s*(=|:\s|:\"))|\b(Bearer|Basic) \S{8}"
    r"|-----BEGIN|\b(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|xox.-|AKIA|AIza|eyJ)[\w-]{8}"
    r"|(?<![^\W_])(?=[a-zA-Z]{0,31}\d)(?=\d{0,31}[a-zA-Z])[a-zA-Z\d]{32}"
)


def without_secrets(value: Any, name: Any = "") -> Any:
    """Settings in JSON's types, with `SECRET` in place of each value that its name or its form shows to be one."""
    if _is_secret(value, " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name)[:200])).lower()):
        return SECRET
    if isinstance(value, dict):
        return {key: without_secrets(item, key) for key, item in value.items()}
    if isinstance(value, list):  # in a command line or a header, the name comes just before
        names = [before if isinstance(before, str) and _is_name(before, value) else "" for before in ["", *value]]
        return list(map(without_secrets, value, names))
    return value


def _is_name(text: str, items: list[Any]) -> bool:
    return text.startswith("-") or (len(items) == 2 and not re.search("[:.]", text))


def _is_secret(value: Any, words: str) -> bool:
    if isinstance(value, str) and _SECRET_TEXT.search(value):
        return True
    if not words or value is None or isinstance(value, bool) or value == "":
        return False
    if _PASSWORD.search(words):
        return True
    if _CREDENTIAL.search(words):
        return _has_text(value)
    # A key that is a plain word names a part of something, such as an observation.
    return words.endswith("key") and isinstance(value, str) and not re.fullmatch(r"[a-z_]{1,20}", value)


def _has_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)
