"""What commands share: the home, their input, and printing."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from nightcrew.errors import UsageError
from nightcrew.text import FILE_LIMIT, decode, visible

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Show at most this many.")]

_COLOURS = {
    **dict.fromkeys(("succeeded", "sent", "active", "ok"), "green"),
    **dict.fromkeys(("failed", "interrupted"), "red"),
    **dict.fromkeys(("waiting", "pending", "unconfirmed", "paused", "warning"), "yellow"),
    "running": "cyan",
}


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say(text: str) -> None:
    """To stdout. On a terminal, outside text cannot steer it."""
    print(visible(text) if sys.stdout.isatty() else text, flush=True)


def tell(text: str, colour: str | None = None) -> None:
    """Progress and warnings, to stderr."""
    typer.secho(visible(text), err=True, fg=colour, dim=colour is None)


def warn(text: str) -> None:
    tell(f"Warning: {text}", "yellow")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """Plain columns that are never cut or wrapped, so that a script can read them too. A status is coloured."""
    cells = [["-" if cell is None else visible(" ".join(str(cell).split())) for cell in row] for row in rows]
    if not cells:
        return tell(empty)
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    typer.secho("  ".join(map(str.ljust, map(str.upper, headings), widths)).rstrip(), bold=True)
    for row in cells:
        padded = [*map(str.ljust, row[:-1], widths), row[-1]]
        colours = [
            _COLOURS.get(cell.partition(" ")[0]) if "status" in heading else None
            for heading, cell in zip(headings, row, strict=True)
        ]
        typer.echo("  ".join(typer.style(cell, fg=colour) for cell, colour in zip(padded, colours, strict=True)))


def print_fields(fields: dict[str, object]) -> None:
    shown = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, shown))
    for name, value in shown.items():
        say(f"{name.ljust(width)}  " + str(value).replace("\n", "\n" + " " * (width + 2)))


def short_time(iso: str | None) -> str | None:
    if iso is None:
        return None
    moment = datetime.fromisoformat(iso)
    return moment.strftime("%a %Y-%m-%d %H:%M:%S" if moment.second else "%a %Y-%m-%d %H:%M")


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    if len(data := sys.stdin.buffer.read(FILE_LIMIT + 1)) > FILE_LIMIT:
        raise UsageError(f"Standard input is larger than the limit of {FILE_LIMIT:,} bytes.")
    return decode(data, "Standard input").strip()
