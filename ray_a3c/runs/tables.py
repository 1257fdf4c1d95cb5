"""CSV files that grow by rows, gain columns, and roll back."""

import csv
import errno
import io
import mmap
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from ray_a3c.errors import ConfigError, logger
from ray_a3c.runs.files import unused_path, write_atomically

PROGRESS = "progress.csv"
EPISODES = "episodes.csv"
_OUR_ROWS = re.compile(rb"(?:\d[^\n]*\r\n)*+[^\r\n]*\r?")
"""Whole rows, and then perhaps one that a crash cut short."""
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_OUR_PART = re.compile(r"eval/(info|return)/|eval/.*|[^/]*", re.IGNORECASE)


class Table:
    def __init__(self, path: Path, keep_rows: int, columns: Sequence[str] = ()) -> None:
        """Open the file for appending, with all after its first `keep_rows` rows cut off."""
        self._path = path
        self.columns: list[str] = []
        self.rows = 0
        if path.exists():
            self._roll_back(keep_rows)
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._add_columns(columns)

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        data = memoryview(encode_rows(rows))
        while data:
            data = data[self._file.write(data) :]
        self.rows += len(rows)

    def append_named(self, row: Mapping[str, Any]) -> None:
        row = {column_name(name): value for name, value in row.items()}
        self._add_columns(row)
        self.append([[row.get(column) for column in self.columns]])

    def amend(self, first_step: int, last_step: int, cells: Mapping[str, Any]) -> None:
        """Set these cells in the rows of those steps. Only the file's end is read and written, as they are recent."""
        cells = {column_name(name): value for name, value in cells.items()}
        self._add_columns(cells)
        rows: list[dict[str, Any]] = []
        with open(self._path, "r+b", buffering=0) as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                start = len(data)
                while len(rows) < self.rows and not (rows and int(rows[-1]["env_steps"]) <= first_step):
                    end, start = start, data.rfind(b"\r\n", 0, start - 2) + 2
                    rows.append(dict(zip(self.columns, next(csv.reader([data[start:end].decode()])), strict=True)))
                old = data[start:]
            amended = [row | cells if first_step <= int(row["env_steps"]) <= last_step else row for row in rows[::-1]]
            _replace_end(file, start, old, encode_rows([list(row.values()) for row in amended]))

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _roll_back(self, keep_rows: int) -> None:
        rows = _text_rows(self._path)
        self.columns = next(rows, [])
        header = encode_rows([self.columns] if self.columns else [])
        body = encode_rows(islice(rows, keep_rows))
        self.rows = body.count(b"\r\n")
        kept = header + body
        found = self._path.read_bytes()
        if found.startswith(kept) and _OUR_ROWS.fullmatch(found, len(kept)):
            os.truncate(self._path, len(kept))
            return
        copy = unused_path(self._path.with_suffix(".edited.csv"))
        write_atomically(copy, found)
        write_atomically(self._path, kept)
        logger.warning("another program has saved %s. That version is kept as %s", self._path, copy.name)

    def _add_columns(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self.columns]:
            self.columns += new
            rows = [row + [""] * len(new) for row in islice(_text_rows(self._path), 1, None)]
            self._rewrite(encode_rows([self.columns, *rows]))

    def _rewrite(self, data: bytes) -> None:
        write_atomically(self._path, data)
        self._file.close()
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115


def _replace_end(file: BinaryIO, start: int, old: bytes, new: bytes) -> None:
    """Overwrite in one call, which a kill does not cut short. If the disk is full, the old rows are put back."""
    padded = new.ljust(len(old), b"\n")  # until it is cut off, what is left over reads as blank lines
    try:
        if os.pwrite(file.fileno(), padded, start) < len(padded):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError:
        os.pwrite(file.fileno(), new := old, start)
        raise
    finally:
        file.truncate(start + len(new))


def read_table(path: Path) -> Iterator[dict[str, Any]]:
    """The whole rows of a file. Numbers are numbers, and a blank is None."""
    rows = _text_rows(path)
    columns = next(rows, [])
    for row in rows:
        yield dict(zip(columns, map(_cell, row), strict=True))


def last_row(path: Path) -> dict[str, Any]:
    return next(iter(deque(read_table(path), maxlen=1)), {})


def column_name(name: str) -> str:
    """Escape any lone surrogate, which UTF-8 cannot hold."""
    return name.encode(errors="backslashreplace").decode()


def encode_rows(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _text_rows(path: Path) -> Iterator[list[str]]:
    """The header, and then each whole row."""
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            first = next((line for line in file if line.strip(" ,;\t\r\n")), "")
            delimiter = next((mark for mark in first if mark in ",;\t"), ",")
            file.seek(0)
            yield from _checked(csv.reader(file, delimiter=delimiter, skipinitialspace=True), delimiter)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, csv.Error) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise ConfigError(
            f"{path} is not as ray_a3c wrote it: {cause}. Save it as UTF-8, with the header first and the rows "
            "in their order. Or move it away, and a resume starts a new one."
        ) from None


def _checked(reader: Any, delimiter: str) -> Iterator[list[str]]:
    rows = (row for row in reader if any(map(str.strip, row)))
    limit = csv.field_size_limit(2**31 - 1)  # an env names columns, and the limit is the whole process's
    try:
        header = list(map(_own_case, next(rows, [])))
    finally:
        csv.field_size_limit(limit)
    if not header:
        return
    if not {"env_steps", "seconds"} <= set(header):
        raise ValueError("its first line does not have the columns env_steps and seconds")
    yield header
    steps_at = header.index("env_steps")
    seconds_at = header.index("seconds")
    steps = 0
    for row in rows:
        row = [cell.strip() for cell in row]
        if delimiter != ",":  # which is how spreadsheets save where the comma is the decimal mark
            row = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in row]
        line = reader.line_num
        if len(row) < len(header) and next(rows, None) is None:
            return  # a crash cut the last row short
        if len(row) != len(header) or not row[steps_at].isdecimal() or isinstance(_cell(row[seconds_at]), str | None):
            raise ValueError(f"line {line} is not a row of numbers, one for each column")
        if int(row[steps_at]) < steps:
            raise ValueError(f"line {line} is not in the order of env_steps")
        steps = int(row[steps_at])
        yield row


def _own_case(name: str) -> str:
    """A column's name in our own spelling. The part that is the user's, as in info/Cost, stays."""
    return _OUR_PART.sub(lambda ours: ours[0].strip(" ").lower().replace(" ", "_"), name, count=1)


def _cell(text: str) -> Any:
    if not text:
        return None
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text
