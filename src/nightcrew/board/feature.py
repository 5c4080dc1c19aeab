"""From card to run, and back."""

import time

from sqlalchemy import select

from nightcrew.board.cards import Card, cards, unfinished, where
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle
from nightcrew.runs.feature import Feature
from nightcrew.runs.records import Run
from nightcrew.text import clip

RESULT_SHARE = 20_000
_WAITING = cards.c.lane.in_(("scheduled", "ready"))
_ANY_WAITING = select(cards.c.id).where(_WAITING).limit(1)


class Board(Feature):
    def finished(self, home: Home, run: Run) -> None:
        if card_id := run.stored_spec.get("notes", {}).get("card"):
            lane, result = ("review", run.output) if run.status == "succeeded" else ("blocked", run.error or run.status)
            still_its_card = (
                cards.c.id == card_id,
                cards.c.run_id == run.id,
                cards.c.lane.not_in(("done", "archived")),
            )
            home.db.execute(cards.update().where(*still_its_card).values(lane=lane, result=result))

    async def serve(self, home: Home) -> None:
        await home.bell.repeat(lambda: advance(home))


def advance(home: Home) -> float | None:
    """Start the cards that can start, and return when the next scheduled one is due."""
    if not home.db.row(_ANY_WAITING):
        return None
    now = time.time()
    with home.db.write():
        home.db.execute(cards.update().where(cards.c.lane == "scheduled", cards.c.at <= now).values(lane="ready"))
        waiting = where(home, _WAITING)
        for card in waiting:
            if card.lane == "ready" and not unfinished(home, card):
                _start(home, card)
    return min((card.at for card in waiting if card.lane == "scheduled" and card.at), default=None)


def _start(home: Home, card: Card) -> None:
    spec, this = card.run_spec, cards.update().where(cards.c.id == card.id)
    earlier = [
        f"Result of “{c.title}”:\n{clip(c.result, RESULT_SHARE)}"
        for c in where(home, cards.c.id.in_(card.depends_on))
        if c.result
    ]
    try:
        run = lifecycle.submit(home, spec.but(prompt="\n\n".join([spec.prompt, *earlier])), priority=card.priority)
    except UsageError as error:
        home.db.execute(this.values(lane="blocked", run_id=None, result=str(error)))
    else:
        home.db.execute(this.values(lane="running", run_id=run.id, result=None))
