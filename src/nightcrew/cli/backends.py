"""`backends`."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.backends import maintenance
from nightcrew.backends.base import BACKENDS
from nightcrew.cli.common import Json, print_json, print_table

app = typer.Typer()


@app.command("list")
def list_backends(json: Json = False) -> None:
    """Say which backends are ready, and how to mend the others. Starts no sandbox."""
    _print(asyncio.run(maintenance.standings(open_home(), BACKENDS.names())), json)


@app.command()
def test(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: execution.backend.")] = None,
    json: Json = False,
) -> None:
    """Start a backend, run a command, write and read a file, and remove it. A cloud charges for this."""
    home = open_home()
    found = asyncio.run(maintenance.standing(home, name or home.config.execution.backend, trial=True))
    print_json(_described(found)) if json else _print([found], json)
    raise typer.Exit(0 if found.ready else 1)


def _described(found: maintenance.Standing) -> dict[str, object]:
    return asdict(found) | {"ready": found.ready}


def _print(found: list[maintenance.Standing], json: bool) -> None:
    if json:
        return print_json([_described(each) for each in found])
    rows = [(f"{each.name} (default)" if each.default else each.name, each.status, each.detail) for each in found]
    print_table(("backend", "status", "detail"), rows)
