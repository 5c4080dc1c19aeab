"""From a file, a glob or piped text to a stream of items."""

import glob
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from nightcrew import streams
from nightcrew.batch.sheets import Sheet
from nightcrew.errors import UsageError, unknown

INPUT_LIMIT = 200_000_000
FORMATS = ("lines", "csv", "jsonl", "json")
_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
Text = Callable[[], Iterator[str]]  # chunks, from the start at each call


@dataclass(frozen=True)
class Input:
    source: str
    items: Callable[[], Iterable[Any]]  # from the start at each call. A fault is raised when its place is reached
    files: bool = False
    fields: Sequence[str] = ()
    remarks: Sequence[str] = ()  # how it was understood, for the user to check
    doubts: dict[int, str] = field(default_factory=dict)  # by position, what may be no item. Reading fills it


@contextmanager
def opened(
    source: str, wanted: Sequence[str] = (), format: str | None = None, encoding: str | None = None
) -> Iterator[Input]:
    """`wanted` are the fields that the prompt uses. The source `-` is standard input."""
    path = Path(source).expanduser()
    if format not in (None, *FORMATS):
        raise unknown("format", str(format), FORMATS)
    if path.is_dir():
        raise UsageError(f'{source} is a folder. For its files, give a glob in quotes: "{Path(source, "**/*")}".')
    if not path.exists() and re.search(r"[*?[]", source):
        if encoding:
            raise UsageError("--encoding is for one input file. Each file of a glob is read in its own encoding.")
        yield _files(source, str(path))
        return
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{source} is a workbook, and not a text file. Save the sheet as CSV.")
    name = "Standard input" if source == "-" else source
    with ExitStack() as stack:
        try:
            file: IO[bytes] = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
            if source == "-" or not path.is_file():  # a pipe can be read only once
                file = _copy(file, stack.enter_context(TemporaryFile()))
            if file.seek(0, 2) > INPUT_LIMIT:
                raise UsageError(f"{name} is larger than the limit of {INPUT_LIMIT:,} bytes. Split it.")
            text = partial(streams.chunks, file, _known(encoding) if encoding else streams.encoding_in(file), name)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        yield parse(text, name, wanted, format or _BY_SUFFIX.get(path.suffix.lower()))


def _copy(pipe: IO[bytes], file: IO[bytes]) -> IO[bytes]:
    while file.tell() <= INPUT_LIMIT and (data := pipe.read(streams.CHUNK)):
        file.write(data)
    return file


def _known(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise UsageError(f"Unknown encoding '{encoding}'. Try one like utf-8, windows-1252 or shift_jis.") from None
    return encoding


def parse(text: Text, source: str, wanted: Sequence[str] = (), format: str | None = None) -> Input:
    match format or _format_of(text, source, wanted):
        case "lines":
            return Input(source, lambda: filter(None, map(str.strip, streams.lines(text(), source))))
        case "csv":
            sheet = Sheet(text, source, wanted)
            return Input(source, sheet.records, fields=sheet.fields, remarks=sheet.remarks, doubts=sheet.doubts)
    return Input(source, lambda: _json(text, source, lines=format == "jsonl"))


def _format_of(text: Text, source: str, wanted: Sequence[str]) -> str:
    head = next(text(), "").lstrip()
    if not head.startswith(("{", "[")):
        return "csv" if wanted else "lines"
    if not (wanted or re.match(r"[\[{]\s*[\n{\"]", head)):
        try:
            deque(_json(text, source, lines=False), maxlen=0)
        except UsageError:
            return "lines"  # that begin with a bracket
    return "json"


def _json(text: Text, source: str, *, lines: bool) -> Iterator[Any]:
    reader = streams.JsonReader(text(), source)
    if reader.is_one_array():
        return reader.members()
    match first := list(islice(values := reader.values(), 2)):
        case [dict() as whole] if not lines and any(isinstance(value, list) for value in whole.values()):
            raise UsageError(
                f"{source} holds one JSON object with an array inside. "
                "Give just that array, or add --format jsonl if the object is the one item."
            )
    return chain(first, values)


def _files(source: str, pattern: str) -> Input:
    found = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if not (paths := sorted({path for path in found if Path(path).is_file()})):
        raise UsageError(f"No file matches {source}. In a glob, `*` stays in one folder and `**/` goes through all.")
    return Input(source, lambda: paths, files=True)
