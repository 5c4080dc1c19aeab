from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from nightcrew.board import cards
from nightcrew.policy import approvals
from nightcrew.server.api.common import Here
from nightcrew.server.pages.common import PAGE, choices, page

router = APIRouter()


@router.get("/board")
def show_board(
    home: Here, request: Request, lane: cards.Lane | None = None, start: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """With `lane`, that one alone."""
    found = cards.where(home, (cards.cards.c.lane == "archived") == (lane == "archived"))
    lanes = {name: [card for card in found if card.lane == name] for name in ([lane] if lane else cards.LANES)}
    for name in lanes.keys() & {"done", "archived"}:
        lanes[name].reverse()
    shown = [card for held in lanes.values() for card in held[start : start + PAGE]]
    waits = {card.id: cards.unfinished(home, card) for card in shown}
    return page(request, "board", lanes=lanes, alone=lane, start=start, most=PAGE, waits=waits)


@router.get("/board/{id}")
def show_card(home: Here, request: Request, id: str) -> Response:
    card, column = cards.find(home, id), cards.cards.c
    others = cards.where(home, column.id != card.id, (column.lane != "archived") | column.id.in_(card.depends_on))
    return page(
        request,
        "card",
        card=card.spec | cards.describe(home, card),
        resumable=card.run_failed,
        others=sorted(others, key=lambda other: (other.id not in card.depends_on, other.lane == "done")),
        asking=approvals.pending(home, card.run_id) if card.run_id else [],
        choices=choices(home),
    )
