"""From card to run, and back."""

import logging
import time

from sqlalchemy import select

from nightcrew.board.cards import UNFINISHED, Card, cards, unfinished, where
from nightcrew.home import Home
from nightcrew.jobs.slots import apart
from nightcrew.runs import lifecycle
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import BoardCard
from nightcrew.runs.records import Run
from nightcrew.text import clip

RESULT_SHARE = 20_000
CARDS_A_ROUND = 50  # then due jobs get their turn
_WAITING = (
    select(cards.c.id, cards.c.lane, cards.c.at, cards.c.depends_on)
    .where(cards.c.lane.in_(("scheduled", "ready")))
    .order_by(cards.c.priority.desc(), cards.c.created_at)
)
_NOT_DONE = select(cards.c.id).where(UNFINISHED)
log = logging.getLogger(__name__)


class Board(Feature):
    def finished(self, home: Home, run: Run) -> None:
        if isinstance(origin := run.spec.origin, BoardCard):
            lane, result = ("review", run.output) if run.status == "succeeded" else ("blocked", run.error or run.status)
            still_its_card = (
                cards.c.id == origin.card,
                cards.c.run_id == run.id,
                cards.c.lane.not_in(("done", "archived")),
            )
            home.db.execute(cards.update().where(*still_its_card).values(lane=lane, result=result))

    async def serve(self, home: Home) -> None:
        await home.wakeup.repeat(lambda: advance(home))


def advance(home: Home) -> float | None:
    """Start the cards that can start, and return when the next scheduled one is due."""
    if not (waiting := home.db.rows(_WAITING)):
        return None
    now = time.time()
    # Every run wakes this, so a look at cards that must still wait is two reads, and takes no turn to write.
    times = [row["at"] for row in waiting if row["lane"] == "scheduled" and row["at"]]
    if any(at <= now for at in times):
        home.db.execute(cards.update().where(cards.c.lane == "scheduled", cards.c.at <= now).values(lane="ready"))
        return advance(home)
    not_done = set(home.db.values(_NOT_DONE))
    if free := [row["id"] for row in waiting if row["lane"] == "ready" and not_done.isdisjoint(row["depends_on"])]:
        with home.db.write():
            for card_id in free[:CARDS_A_ROUND]:
                _start_alone(home, card_id)
    return now if len(free) > CARDS_A_ROUND else min(times, default=None)


def _start_alone(home: Home, card_id: str) -> None:
    """Whatever goes wrong is undone, and recorded against this card."""

    def block(why: str) -> None:
        log.error("Card %s could not start: %s", card_id, why)
        blocked = {"lane": "blocked", "run_id": None, "result": home.env.mask(why)}
        home.db.execute(cards.update().where(cards.c.id == card_id).values(blocked))

    with apart(home, block):
        for card in where(home, cards.c.id == card_id, cards.c.lane == "ready"):
            if not unfinished(home, card):
                _start(home, card)


def _start(home: Home, card: Card) -> None:
    spec = card.run_spec
    earlier = [
        f"Result of “{c.title}”:\n{clip(c.result, RESULT_SHARE)}"
        for c in where(home, cards.c.id.in_(card.depends_on))
        if c.result
    ]
    spec = spec.but(prompt="\n\n".join([spec.prompt, *earlier]), own_words=spec.prompt if earlier else None)
    run = lifecycle.submit(home, spec, priority=card.priority)
    home.db.execute(cards.update().where(cards.c.id == card.id).values(lane="running", run_id=run.id, result=None))
