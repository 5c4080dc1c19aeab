"""`memory`."""

from difflib import unified_diff
from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, Limit, print_json, print_table, say, short_time, tell
from nightcrew.memory.store import DEFAULT, Memory
from nightcrew.text import one_line
from nightcrew.units import iso

app = typer.Typer()
Namespace = Annotated[str, typer.Option("--namespace", "--memory", metavar="NAMESPACE", help="Whose memory.")]


@app.command()
def show(namespace: Namespace = DEFAULT, json: Json = False) -> None:
    """Print MEMORY.md."""
    memory = Memory(open_home(), namespace)
    text = memory.read()
    if json:
        return print_json({"namespace": namespace, "path": str(memory.path), "text": text})
    say(text.rstrip()) if text else tell(f"Nothing yet. Agents write to {memory.path}, and so can you.")


@app.command()
def search(query: str, namespace: Namespace = DEFAULT, json: Json = False) -> None:
    """Print the lines that hold any of the words, best first."""
    lines = Memory(open_home(), namespace).search(query)
    if json:
        return print_json([{"namespace": namespace, "text": line} for line in lines])
    say("\n".join(lines)) if lines else tell("Nothing found.")


@app.command()
def history(namespace: Namespace = DEFAULT, limit: Limit = 20, json: Json = False) -> None:
    """List the versions, newest first, with who made each."""
    home = open_home()
    versions = Memory(home, namespace).history(limit + 1)
    if json:
        return print_json([vars(version) | {"at": iso(version.at, home.zone)} for version in versions[:limit]])
    before = [*(version.text for version in versions[1:]), ""]
    rows = [
        (v.version, short_time(iso(v.at, home.zone)), v.author, _change(old, v.text))
        for v, old in zip(versions[:limit], before, strict=False)
    ]
    print_table(("version", "time", "by", "change"), rows, "No history yet.")


def _change(old: str, new: str) -> str:
    lines = list(unified_diff(old.splitlines(), new.splitlines(), n=0))[2:]
    return one_line(" ".join(f"{line[0]} {line[1:]}" for line in lines if line[0] in "+-" and line[1:]), 80)


@app.command()
def restore(
    version: Annotated[int, typer.Argument(min=0, max=10**9, metavar="VERSION")],
    namespace: Namespace = DEFAULT,
    json: Json = False,
) -> None:
    """Make an earlier version the current one. The history keeps both."""
    memory = Memory(open_home(), namespace)
    memory.restore(version)
    print_json({"namespace": namespace, "text": memory.read()}) if json else say(f"Restored version {version}.")
