"""`deliveries` and `channels`."""

import asyncio
import os
import time
from typing import Annotated, Any, get_args

import typer

from nightcrew.app import open_home
from nightcrew.cli.common import Json, Limit, print_json, print_table, short_time
from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route, check_routes
from nightcrew.delivery.sender import Sender, try_once
from nightcrew.errors import UsageError, unknown
from nightcrew.home import Home
from nightcrew.jobs import rerouting
from nightcrew.runs.spec import RunSpec
from nightcrew.store.database import in_pages

app = typer.Typer()
channels = typer.Typer()


@app.command("list")
def list_deliveries(
    status: Annotated[str | None, typer.Option(help=f"One of {', '.join(get_args(outbox.Status))}.")] = None,
    limit: Limit = 20,
    json: Json = False,
) -> None:
    """List deliveries, newest first."""
    if status and status not in get_args(outbox.Status):
        raise unknown("status", status, get_args(outbox.Status))
    _print(outbox.deliveries(open_home(), *([outbox.outbox.c.status == status] if status else []), limit=limit), json)


@app.command()
def retry(
    delivery: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A delivery or a run. Default: all that are pending or failed.")
    ] = None,
    reroute: Annotated[bool, typer.Option("--reroute", help="Send it where its job now sends results.")] = False,
    json: Json = False,
) -> None:
    """Send again now. A part that is unconfirmed may have arrived, so it is sent again only if you name it."""
    home = open_home()
    if reroute and not delivery:
        raise UsageError("--reroute takes one delivery. Give its id, from `nightcrew deliveries list`.")
    ids = rerouting.reroute(home, delivery) if reroute and delivery else outbox.retry(home, delivery)
    asyncio.run(Sender(home, *([outbox.outbox.c.id.in_(ids)] if delivery else [])).flush())
    found = _by_id(home, ids)
    _print(found, json)
    raise typer.Exit(0 if all(delivery["status"] == "sent" for delivery in found) else 1)


@app.command()
def dismiss(
    delivery: Annotated[str, typer.Argument(metavar="ID", help="A delivery or a run.")], json: Json = False
) -> None:
    """Give up what has not arrived. Until then it stays in `report`, and `retention` keeps it and its run."""
    home = open_home()
    _print(_by_id(home, outbox.dismiss(home, delivery)), json)


def _by_id(home: Home, ids: list[str]) -> list[dict[str, Any]]:
    pages = in_pages(reversed(ids), outbox.ROWS_A_STEP)
    return [found for page in pages for found in outbox.deliveries(home, outbox.outbox.c.id.in_(page))]


def _print(found: list[dict[str, Any]], json: bool) -> None:
    if json:
        return print_json(found)
    rows = [
        (
            d["id"][:8],
            d["run_id"] and d["run_id"][:8],
            short_time(d["created_at"]),
            d["target"],
            d["status"],
            d["attempts"],
            d["error"],
        )
        for d in found
    ]
    print_table(("id", "run", "time", "target", "status", "attempts", "error"), rows, "No deliveries.")


@channels.command()
def test(
    name: Annotated[str | None, typer.Argument(metavar="[NAME[:TARGET]]", help="Default: every channel.")] = None,
    json: Json = False,
) -> None:
    """Send a test message, once."""
    home = open_home()
    routes = [Route("notify", n.removeprefix("notify:")) for n in ([name] if name else home.config.channels)]
    if not routes:
        raise UsageError(f"No channel is set up. Add one under `channels` in {home.path}/config.yaml.")
    check_routes(home, ",".join(map(str, routes)), RunSpec())
    message = Message(os.urandom(8).hex(), "nightcrew", "This is a test message from nightcrew.", time.time())
    errors = {route: asyncio.run(try_once(home, route, message)) for route in routes}
    found = [
        {"target": str(route), "status": "failed" if error else "sent", "error": error}
        for route, error in errors.items()
    ]
    print_json(found) if json else print_table(("target", "status", "error"), [list(row.values()) for row in found])
    raise typer.Exit(1 if any(errors.values()) else 0)
