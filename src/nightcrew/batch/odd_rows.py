"""Rows of a sheet that look like no item. They are only pointed out, since a guess must not drop anyone's data."""

import math
import re
from collections.abc import Sequence

_NUMBER = re.compile(r"[-+(]?[$€£¥]? ?(\d[\d.,' \xa0\u202f]*)[$€£¥%)]?")
_BRACKETED = re.compile(r"\(.{1,20}\)|\[.{1,20}\]")
_TOTAL = re.compile(
    r"(?:(?:grand |sub-? ?|sous-)?tota+l[es]?|(?:gesamt|zwischen)?summe|(?:ins)?gesamt|sum[am]?a?|razem|итого|всего"
    r"|[合总總小][计計])(?: ?[:(].*| général)?",
    re.IGNORECASE,
)


def number(cell: str) -> float | None:
    """A last mark is the decimal one, unless three digits follow it."""
    if not (found := _NUMBER.fullmatch(cell)):
        return None
    whole, *fraction = re.split(r"[.,](?=(?:\d{1,2}|\d{4,})$)", found[1].strip())
    value = float(".".join([re.sub(r"\D", "", whole), *fraction]))
    return -value if cell[0] in "-(" else value


def numeric_columns(rows: Sequence[list[str]]) -> list[int]:
    width = max(map(len, rows), default=0)
    columns = ([cells[at] for cells in rows if at < len(cells) and cells[at]] for at in range(width))
    return [at for at, cells in enumerate(columns) if cells and all(map(_NUMBER.fullmatch, cells))]


def is_units(cells: list[str], numeric: list[int]) -> bool:
    """For the row under the header: all in brackets, or words wherever the other rows have numbers."""
    above_numbers = [cells[at] for at in numeric if at < len(cells) and cells[at]]
    in_words = bool(above_numbers) and not any(map(_NUMBER.fullmatch, above_numbers))
    return in_words or all(_BRACKETED.fullmatch(cell) for cell in cells if cell)


def is_named_total(cells: list[str]) -> bool:
    return any(map(_TOTAL.fullmatch, cells[:2])) and any(map(_NUMBER.fullmatch, cells))


class Sums:
    """Adds up the number columns, to spot a last row of totals that is not labelled as one."""

    def __init__(self, numeric: list[int]) -> None:
        self._sums, self._rows = dict.fromkeys(numeric[-3:], 0.0), 0
        self._last: dict[int, float] = {}

    def add(self, cells: list[str]) -> None:
        self._last = {at: value for at in self._sums if at < len(cells) and (value := number(cells[at]))}
        self._rows += 1
        for at, value in self._last.items():
            self._sums[at] += value

    def ends_in_total(self, cells: list[str]) -> bool:
        """Two rows add up to a third by chance too often, unless that one also lacks a name."""
        adds_up = any(math.isclose(self._sums[at], 2 * value) for at, value in self._last.items())
        return adds_up and self._rows > (3 if cells[0] else 2)
