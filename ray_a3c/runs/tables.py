"""CSV files that grow by rows, gain columns, and roll back."""

import csv
import io
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_a3c.runs.files import write_atomically

PROGRESS, EPISODES = "progress.csv", "episodes.csv"


class Table:
    def __init__(self, path: Path, keep_rows: int, columns: Sequence[str] = ()) -> None:
        """Open the file for appending, with all after its first `keep_rows` whole rows cut off."""
        self._path = path
        self.rows = _truncate(path, keep_rows)
        with open(path, encoding="utf-8", newline="") as file:
            self.columns = next(csv.reader(file), [])
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._add_columns(columns)

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        data = memoryview(encode_rows(rows))
        while data:
            data = data[self._file.write(data) :]
        self.rows += len(rows)

    def append_named(self, row: Mapping[str, Any]) -> None:
        self._add_columns(row)
        self.append([[row.get(column) for column in self.columns]])

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _add_columns(self, names: Iterable[str]) -> None:
        if new := [name for name in names if name not in self.columns]:
            self.columns += new
            rows = [[row.get(column) for column in self.columns] for row in read_table(self._path)]
            write_atomically(self._path, encode_rows([self.columns, *rows]))
            self._file.close()
            self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115


def read_table(path: Path) -> Iterator[dict[str, Any]]:
    """The whole rows of a file. Numbers are numbers, and a blank is None."""
    with open(path, encoding="utf-8", newline="") as file:
        for row in csv.DictReader(line for line in file if line.endswith(("\n", "\r"))):
            yield {name: _cell(text) for name, text in row.items()}


def last_row(path: Path) -> dict[str, Any]:
    return next(iter(deque(read_table(path), maxlen=1)), {})


def _cell(text: str | None) -> Any:
    if not text:
        return None
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text


def encode_rows(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _truncate(path: Path, keep_rows: int) -> int:
    with open(path, "a+b") as file:
        file.seek(0)
        rows, quotes, position, end = -1, 0, 0, 0  # the header is no row
        for line in file:
            quotes, position = quotes + line.count(b'"'), position + len(line)
            if line.endswith(b"\n") and quotes % 2 == 0:
                rows, end = rows + 1, position
                if rows == keep_rows:
                    break
        file.truncate(end)
    return max(rows, 0)
