"""`personas`."""

from typing import Annotated

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, print_json, print_table, say, warn
from nightcrew.policy import personas

app = typer.Typer()


@app.command("list")
def list_personas(json: Json = False) -> None:
    """List the personas. A star marks the active one."""
    home = open_home()
    found = [
        personas.describe(home, persona_id) for persona_id in sorted({*personas.ids(home), personas.active_id(home)})
    ]
    for entry in found:
        for problem in filter(None, [entry["error"], *entry["warnings"]]):
            warn(problem)
    if json:
        return print_json(found)
    rows = [("*" * p["active"], p["id"], p["display_name"], "(broken)" if p["error"] else p["summary"]) for p in found]
    print_table(("", "id", "name", "summary"), rows)


@app.command()
def show(
    persona_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: the active one.")] = None,
    json: Json = False,
) -> None:
    """Print a persona's TOML, which serves as a template for your own."""
    home = open_home()
    persona_id = persona_id or personas.active_id(home)
    for warning in personas.examine(home, persona_id)[1]:
        warn(warning)
    print_json(personas.describe(home, persona_id)) if json else say(personas.text_of(home, persona_id).rstrip())


@app.command()
def activate(persona_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Make it the persona of every run, job and chat that names none. Nothing needs a restart."""
    home = open_home()
    previous = personas.activate(home, persona_id)
    for warning in personas.examine(home, persona_id)[1]:
        warn(warning)
    print_json({"active": persona_id, "previous": previous}) if json else say(f"{persona_id} is active.")
