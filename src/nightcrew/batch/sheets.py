"""CSV as spreadsheets save it: any usual separator, title lines, blank rows and empty columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest

from nightcrew import streams
from nightcrew.batch import odd_rows
from nightcrew.errors import UsageError
from nightcrew.text import one_line

SEPARATORS = "\t;,|"
SAMPLE = 50
MOST_DOUBTS = 100
AS_LINES = "If each line is one item, add --format lines."
Row = tuple[int, list[str]]  # its line, and its cells


class Sheet:
    """Its layout is found in its first rows."""

    def __init__(self, text: Callable[[], Iterator[str]], source: str, wanted: Sequence[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), streams.LONGEST))
        self._text, self._source = text, source
        head = next(text(), "")
        hint = re.match(r'"?sep=(.)"?\n', head)  # Excel's own way to name the separator
        self._start = hint.end() - 1 if hint else 0
        self._separator = hint[1] if hint else max(SEPARATORS, key=lambda each: _fit(_sample(head, each), wanted))
        rows = list(islice(self._rows(), SAMPLE))
        self._top = _header_at(rows, wanted) if rows else 0
        self._names = _names(rows[self._top], source) if rows else []
        self._numeric = odd_rows.numeric_columns([cells for _, cells in rows[self._top + 2 :]])
        self.fields = [name for name in self._names if name]
        self.doubts: dict[int, str] = {}
        self.remarks = [f"{source}, line {n} is above the header, and was left out." for n, _ in rows[: self._top]]
        self.remarks += [f"{source} has the columns: {one_line(', '.join(self.fields), 200)}"] if rows else []

    def records(self) -> Iterator[dict[str, str]]:
        sums, position, row = odd_rows.Sums(self._numeric), 0, None
        for position, row in enumerate(islice(self._rows(), self._top + 1, None)):
            sums.add(row[1])
            if odd_rows.is_named_total(row[1]):
                self._doubt(position, row, "totals")
            elif position == 0 and odd_rows.is_units(row[1], self._numeric):
                self._doubt(position, row, "units")
            yield _record(self._names, row, self._source)
        if row and sums.ends_in_total(row[1]):
            self._doubt(position, row, "totals")

    def _doubt(self, position: int, row: Row, kind: str) -> None:
        if len(self.doubts) < MOST_DOUBTS:
            shown = one_line(", ".join(filter(None, row[1])), 60)
            self.doubts[position] = f"Item {position} (line {row[0]}) looks like a row of {kind}: {shown}"

    def _rows(self) -> Iterator[Row]:
        text = self._text()
        return _rows(chain([next(text, "")[self._start :]], text), self._separator, self._source)


def _rows(text: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    reader = csv.reader(streams.lines(text, source), delimiter=separator, skipinitialspace=True, strict=True)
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
        rows.extend(islice(_rows([text], separator, ""), SAMPLE))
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
    top = next(at for at, count in enumerate(filled) if count > usual / 2 or _has_index(rows[at : at + 2]))
    return top + _groups_columns([cells for _, cells in rows[top:]])


def _groups_columns(rows: list[list[str]]) -> bool:
    """Merged cells leave gaps in a row that stands over the real header, whose words stand over numbers."""
    if len(rows) < 3 or not rows[0][0] or all(rows[0]) or not all(rows[1]):
        return False
    return bool(odd_rows.numeric_columns(rows[2:])) and not odd_rows.numeric_columns(rows[1:2])


def _has_index(rows: list[Row]) -> bool:
    """pandas and R give every column a name but the first."""
    filled = [[at for at, cell in enumerate(cells) if cell] for _, cells in rows]
    return filled[1:] == [[0, *filled[0]]]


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
