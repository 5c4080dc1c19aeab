"""CSV as spreadsheets save it: any usual separator, title lines, blank rows and empty columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from nightcrew.errors import UsageError
from nightcrew.runs.spec import PROMPT_LIMIT
from nightcrew.text import one_line

SEPARATORS = "\t;,|"
SAMPLE = 50
AS_LINES = "If each line is one item, add --format lines."
Row = tuple[int, list[str]]  # its line, and its cells


def read_sheet(text: str, source: str, wanted: Sequence[str]) -> tuple[list[str], list[dict[str, str]], list[str]]:
    """The columns, the rows, and remarks on how they were found."""
    csv.field_size_limit(max(csv.field_size_limit(), PROMPT_LIMIT))
    hint = re.match(r'"?sep=(.)"?\n', text)  # Excel's own way to name the separator
    if hint:
        text = text[hint.end() - 1 :]
    separator = hint[1] if hint else max(SEPARATORS, key=lambda each: _fit(_sample(text, each), wanted))
    rows = list(_rows(text, separator, source))
    if not rows:
        return [], [], []
    top = _header_at(rows[:SAMPLE], wanted)
    names = _names(rows[top], source)
    fields = [name for name in names if name]
    remarks = [f"{source}, line {line} is above the header, and was left out." for line, _ in rows[:top]]
    remarks.append(f"{source} has the columns: {one_line(', '.join(fields), 200)}")
    return fields, [_record(names, row, source) for row in rows[top + 1 :]], remarks


def _rows(text: str, separator: str, source: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{source}, line {line}: This is not valid CSV ({error}). Check its quotes.") from None


def _sample(text: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(UsageError):
        rows.extend(islice(_rows(text[:PROMPT_LIMIT], separator, ""), SAMPLE))
    return rows


def _fit(rows: list[Row], wanted: Sequence[str]) -> tuple[bool, bool, int]:
    """The right separator finds the prompt's fields in the header, splits it, and splits the other rows alike."""
    if not rows:
        return False, False, 0
    header = rows[_header_at(rows, wanted)][1]
    alike = sum(len(cells) == len(header) for _, cells in rows)
    return bool(wanted) and set(wanted) <= set(header), len(header) > 1, alike


def _header_at(rows: list[Row], wanted: Sequence[str]) -> int:
    """The first row that has the prompt's fields; failing that, the first that is over half as full as most."""
    if wanted and (named := [at for at, (_, cells) in enumerate(rows) if set(wanted) <= set(cells)]):
        return named[0]
    filled = [sum(map(bool, cells)) for _, cells in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    return next(at for at, count in enumerate(filled) if count > usual / 2)


def _names(header: Row, source: str) -> list[str]:
    line, names = header
    if data := [name for name in names if "://" in name]:
        raise UsageError(f"{source}, line {line}: '{data[0]}' is no name for a column. Add a header row. {AS_LINES}")
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UsageError(f"{source}, line {line}: Two columns are called '{twice[0]}'. Rename one.")
    return names


def _record(names: list[str], row: Row, source: str) -> dict[str, str]:
    line, cells = row
    if any(cells[len(names) :]):
        raise UsageError(
            f"{source}, line {line} has {len(cells)} cells, but the header has {len(names)}. "
            f"Put quotes around a value that holds the separator. {AS_LINES}"
        )
    pairs = enumerate(zip_longest(names, cells, fillvalue=""), 1)
    return {name or f"column {number}": cell for number, (name, cell) in pairs if name or cell}
