"""The output file. The database holds the results, so the file can always be written again."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightcrew.batch import records
from nightcrew.batch.records import Batch, Item
from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.runs.tools import as_text

KEYS = ("index", "item", "status", "output", "error", "run_id")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # which some readers split on
_FORMULA = re.compile(r"(?![+-]?\d+(?:[.,]\d+)?\Z)(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def result(batch: Batch, row: Item) -> dict[str, Any]:
    output = row["output"]
    if batch.schema and row["status"] == "succeeded":
        from nightcrew.agent.answers import data_in

        with suppress(ValueError):  # masking a secret can break JSON, and the text is then the best there is
            output = data_in(output)
    error = row["error"] or row["waits_for"]
    return dict(zip(KEYS, (row["position"], row["item"], row["standing"], output, error, row["run_id"]), strict=True))


def check_free(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".tsv") or path.name == "-":
        raise UsageError(f"Cannot write {path}: a batch writes a .jsonl or a .csv file.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file. Name a .jsonl or a .csv file.")
    if path.exists() and not overwrite:
        raise ConflictError(
            f"{path} exists. Name another file, add --overwrite, or carry a batch on with `nightcrew batch resume`."
        )


def reserve(path: Path, *, overwrite: bool) -> None:
    """Make the file now, so that a place that cannot be written is found before any money is spent."""
    check_free(path, overwrite=overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("w" if overwrite else "x").close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


class Output:
    """A result is appended once all before it stand, so a killed batch leaves the start of the whole file."""

    def __init__(self, home: Home, batch: Batch, path: str) -> None:
        self._home, self._batch, self._path = home, batch, Path(path)
        self._csv = self._path.suffix.lower() == ".csv"
        self._properties = list((batch.schema or {}).get("properties", {}))
        self._next = self._size = self._beyond = 0

    def digest(self) -> str | None:
        if not self._path.exists():
            return None
        with self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def check_ours(self) -> None:
        if self.digest() in (None, self._batch.digest):
            return
        with self._path.open("rb") as file:
            if all(chunk.startswith(file.read(len(chunk))) for chunk in self._from_start()) and not file.read(1):
                return
        raise ConflictError(
            f"{self._path} has changed since the batch wrote it. "
            "Move it away, or resume with --overwrite or with another --output."
        )

    def rewrite(self) -> None:
        self.check_ours()
        self._write("wb", self._from_start())

    def catch_up(self) -> None:
        with suppress(OSError):  # the write below names the cause
            if not self._path.exists() or self._path.stat().st_size != self._size:  # removed, or saved over
                self.rewrite()
            elif self._beyond:
                os.truncate(self._path, self._size - self._beyond)
        self._beyond = 0
        self._write("ab", self._standing())

    def finish(self) -> None:
        """Also write what lies beyond an item that has no result. The next `catch_up` takes that back."""
        size = self._size
        rest = records.each_item(self._home, self._batch.id, records.STANDING != "pending", start=self._next)
        self._write("ab", map(self._line, rest), sync=True)
        self._beyond = self._size - size

    def _write(self, mode: str, chunks: Iterator[bytes], *, sync: bool = False) -> None:
        try:
            with self._path.open(mode) as file:
                file.writelines(chunks)
                self._size = file.tell()
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}. The results are kept.") from None

    def _from_start(self) -> Iterator[bytes]:
        self._next = 0
        if self._csv:
            fields = [f"item.{name}" for name in self._batch.fields]
            properties = [f"output.{name}" if name in KEYS else name for name in self._properties]
            yield "\ufeff".encode() + _csv_line([*KEYS, *fields, *properties])  # without the mark, Excel reads ANSI
        yield from self._standing()

    def _standing(self) -> Iterator[bytes]:
        for row in records.each_item(self._home, self._batch.id, start=self._next):
            if row["status"] is None:
                return
            self._next += 1
            yield self._line(row)

    def _line(self, row: Item) -> bytes:
        found = result(self._batch, row)
        if not self._csv:
            return f"{as_text(found).translate(_LINE_BREAKS)}\n".encode(errors="backslashreplace")
        data = found["output"] if isinstance(found["output"], dict) else {}
        fields = [row["item"][name] for name in self._batch.fields]
        return _csv_line([*found.values(), *fields, *map(data.get, self._properties)])


def _csv_line(values: list[Any]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue().encode(errors="replace")


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return "" if value is None else as_text(value)
