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
CARDS_A_ROUND = 50  # then due jobs get their turn
_WAITING = (
    select(cards.c.id, cards.c.lane, cards.c.at, cards.c.depends_on)
    .where(cards.c.lane.in_(("scheduled", "ready")))
    .order_by(cards.c.priority.desc(), cards.c.created_at)
)
_NOT_DONE = select(cards.c.id).where(cards.c.lane.not_in(("done", "archived")))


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
    if not (waiting := home.db.rows(_WAITING)):
        return None
    now = time.time()
    # The bell rings for every run, so a look at cards that must still wait is two reads, and takes no turn to write.
    times = [row["at"] for row in waiting if row["lane"] == "scheduled" and row["at"]]
    if any(at <= now for at in times):
        home.db.execute(cards.update().where(cards.c.lane == "scheduled", cards.c.at <= now).values(lane="ready"))
        return advance(home)
    not_done = set(home.db.values(_NOT_DONE))
    if free := [row["id"] for row in waiting if row["lane"] == "ready" and not_done.isdisjoint(row["depends_on"])]:
        with home.db.write():
            for card in where(home, cards.c.id.in_(free[:CARDS_A_ROUND]), cards.c.lane == "ready"):
                if not unfinished(home, card):
                    _start(home, card)
    return now if len(free) > CARDS_A_ROUND else min(times, default=None)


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
