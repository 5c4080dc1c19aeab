"""`board`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.board import cards
from nightcrew.board.cards import LANES, Card
from nightcrew.cli.common import Json, print_fields, print_json, print_table, say, short_time, warn
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, repeated, taking, text
from nightcrew.errors import unknown
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.text import one_line

app = typer.Typer()
CardId = Annotated[str, typer.Argument(metavar="ID", help="A card's id, or the start of it.")]
AT = {"at": text("TIME", "Wait in scheduled until then: 2027-03-01 14:00, or 'in 2h'.")}
CARD_OPTIONS = {
    "body": text("TEXT", "The rest of the prompt, after the title.", "--body", "--prompt"),
    "lane": text("LANE", "Where it starts. Default: triage. In ready, it becomes a run."),
    "priority": text("N", "A higher one runs first. Default: 0."),
    "depends_on": repeated("ID", "Wait until this card is done, and read its result."),
}


@app.command()
@taking(CARD_OPTIONS, AT, OUTPUT, RUN_OPTIONS)
def add(title: Annotated[str, typer.Argument(help="What is to be done.")], json: Json = False, **options: Any) -> None:
    """Add a card."""
    home = open_home()
    _announce(home, cards.add(home, title=title, cwd=str(Path.cwd()), **options), json)


@app.command()
@taking(AT)
def move(
    card: CardId,
    lane: Annotated[str, typer.Argument(help=f"{', '.join(LANES)} or archived.")],
    json: Json = False,
    **options: Any,
) -> None:
    """Move a card. Moving it away from its run cancels that run."""
    _require_lane(lane)
    home = open_home()
    _announce(home, cards.update(home, card, lane=lane, **options), json)


def _require_lane(lane: str) -> None:
    if lane not in (*LANES, "archived"):
        raise unknown("lane", lane, (*LANES, "archived"))


def _announce(home: Home, card: Card, json: bool) -> None:
    print_json(cards.describe(home, card)) if json else say(f"Card {card.id} is in {card.lane}.")
    if card.lane in ("ready", "scheduled") and not owners.daemon_runs(home):
        warn("No daemon is running, so it does not start yet. Start one with `nightcrew daemon start`.")


@app.command("list")
def list_cards(lane: Annotated[str | None, typer.Option(help="Only this lane.")] = None, json: Json = False) -> None:
    """List the cards, lane by lane."""
    if lane:
        _require_lane(lane)
    found = [card for held in cards.lanes(open_home(), [lane] if lane else LANES).values() for card in held]
    if json:
        return print_json(found)
    rows = [
        (
            c["id"],
            c["lane"],
            c["priority"],
            short_time(c["at"]),
            ", ".join(c["waits_for"]) or None,
            one_line(c["title"], 60),
        )
        for c in found
    ]
    if_none = f"No cards are in {lane}." if lane else 'No cards. Try `nightcrew board add "…"`.'
    print_table(("id", "lane", "priority", "at", "waits for", "title"), rows, if_none)


@app.command()
def show(card: CardId, json: Json = False) -> None:
    """Show one card, with its result."""
    home = open_home()
    described = cards.describe(home, cards.find(home, card))
    if json:
        return print_json(described)
    lists = {key: ", ".join(described[key]) for key in ("depends_on", "waits_for")}
    print_fields(
        described | lists | {"status": None} | {key: short_time(described[key]) for key in ("at", "created_at")}
    )
