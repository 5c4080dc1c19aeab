import time

from fastapi import APIRouter, Request, Response

from nightcrew.budget import accounts, ledger
from nightcrew.ops import report, spending
from nightcrew.runs import records
from nightcrew.server.api.common import Here
from nightcrew.server.pages import timeline
from nightcrew.server.pages.common import page
from nightcrew.server.pages.control import accounts_of
from nightcrew.server.pages.timeline import DAY, STEP

router = APIRouter()


@router.get("/")
def overview(home: Here, request: Request) -> Response:
    now = time.time()
    start = now - now % 60 - DAY
    needs, lanes = report.attention(home, start), timeline.lanes(home, start, now)
    return page(
        request,
        "overview",
        needs=needs,
        most=report.LISTED,
        counts=report.tally(home, start),
        fresh=not (lanes or any(needs.values()) or records.newest(home, limit=1)),
        lanes=lanes,
        steps=2 * DAY // STEP,
        hours=list(timeline.hours(home, start)),
        by_job=spending.spend(home, "job", start),
        estimated=sum(ledger.estimates(home, ledger.ledger.c.at >= start).values()),
        days=accounts.spend_by_day(home),
        overall=accounts.show(home),
        capped=[entry for entry in accounts_of(home) if entry["account"] and entry["account"]["remaining"]],
    )
