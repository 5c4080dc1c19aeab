"""From a file, a glob or piped text to a list of items."""

import glob
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from nightcrew.batch.sheets import read_sheet
from nightcrew.errors import UsageError, unknown
from nightcrew.text import read_text

INPUT_LIMIT = 200_000_000
FORMATS = ("lines", "csv", "jsonl", "json")
_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Input:
    source: str
    items: Sequence[Any]
    files: bool = False
    fields: Sequence[str] = ()
    remarks: list[str] = field(default_factory=list)  # how it was understood, for the user to check


def read(source: str, wanted: Sequence[str] = (), format: str | None = None) -> Input:
    """`wanted` are the fields that the prompt uses."""
    path = Path(source).expanduser()
    if path.is_dir():
        raise UsageError(f'{source} is a folder. For its files, give a glob in quotes: "{Path(source, "**/*")}".')
    if not path.exists() and re.search(r"[*?[]", source):
        return _files(source, str(path))
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{source} is a workbook, and not a text file. Save the sheet as CSV.")
    return parse(read_text(path, INPUT_LIMIT), source, wanted, format or _BY_SUFFIX.get(path.suffix.lower()))


def parse(text: str, source: str, wanted: Sequence[str] = (), format: str | None = None) -> Input:
    if format not in (None, *FORMATS):
        raise unknown("format", str(format), FORMATS)
    text = text.removesuffix("\x1a")  # how DOS programs end a file
    if fenced := re.fullmatch(r"\s*```\w*\n(.*)\n```\s*", text, re.DOTALL):  # as copied from a chat
        text = f"\n{fenced[1]}"
    if format is None and text.lstrip().startswith(("{", "[")):
        try:
            return parse(text, source, wanted, "json")
        except UsageError:
            if wanted or re.match(r"\s*[\[{]\s*[\n{\"]", text):  # else they are lines that begin with a bracket
                raise
    match format or ("csv" if wanted else "lines"):
        case "lines":
            return Input(source, [item for line in text.split("\n") if (item := line.strip())])
        case "csv":
            fields, rows, remarks = read_sheet(text, source, wanted)
            return Input(source, rows, fields=fields, remarks=remarks)
    values = json_values(text, source)
    match values:
        case [list() as array]:
            return Input(source, array)
        case [dict() as whole] if format == "json" and any(isinstance(value, list) for value in whole.values()):
            raise UsageError(
                f"{source} holds one JSON object with an array inside. "
                "Give just that array, or add --format jsonl if the object is the one item."
            )
    return Input(source, values)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value; write null")


DECODER = json.JSONDecoder(parse_constant=_refuse)


def json_values(text: str, source: object) -> list[Any]:
    """The JSON values that follow one another in a text."""
    values, at = [], 0
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        try:
            value, at = DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            place = f"{source}, line {error.lineno}, column {error.colno}"
            raise UsageError(f"{place}: This is not valid JSON ({error.msg}). Mend it there.") from None
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, at) + 1
            raise UsageError(f"{source}, from line {line}: This JSON cannot be read ({error}).") from None
        values.append(value)
    return values


def _files(source: str, pattern: str) -> Input:
    found = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if not (paths := sorted({path for path in found if Path(path).is_file()})):
        raise UsageError(f"No file matches {source}. In a glob, `*` stays in one folder and `**/` goes through all.")
    return Input(source, paths, files=True)
