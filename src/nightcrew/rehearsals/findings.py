"""What a rehearsal found out."""

import json
import time
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from sqlalchemy import select

from nightcrew.backends.walls.plan import Walls, is_contained
from nightcrew.delivery.feature import is_silent
from nightcrew.delivery.routes import resolve_routes
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.runs import attachments, journal
from nightcrew.runs.entries import CallRecorded, NoWall, WallMet, WouldAsk
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs
from nightcrew.units import NANO
from nightcrew.workdirs import changes

MONTH = 30 * 86400.0
COUNTED_SLOTS = 2000  # past these, the rest of the month is taken to go on alike


def findings(home: Home, run: Run) -> dict[str, Any]:
    """The `rehearsal` of a run's JSON. It includes the subagents."""
    family = changes.family(run)
    job = jobs.get(home, run.spec.origin.job) if isinstance(run.spec.origin, JobSlot) else None
    asked = [entry for _, entry in journal.read_kind(home, WouldAsk, family)]
    met = [entry for _, entry in journal.read_kind(home, WallMet, family)]
    unwalled = [entry.text for _, entry in journal.read_kind(home, NoWall, family)]
    entries = changes.recorded(home, run)
    costs = home.db.values(select(runs.c.cost).where(family))
    cost, slots = None if None in costs else sum(costs) / NANO, _slots_a_month(job)
    options = [*(option for entry in asked for option in entry.options), *_openings(run, met)]
    return {
        "would_send": list(_would_send(home, run, job)),
        "would_ask": [{"tool": entry.tool, "subject": entry.subject, "why": entry.why} for entry in asked],
        "changed_files": changes.listed(changes.net(home, entries), entries[0][1].workdir) if entries else [],
        "blocked": list(dict.fromkeys([*unwalled, *(entry.text for entry in met)])),
        "suggested_options": list(dict.fromkeys(options)),
        "cost_usd": cost,
        "runs_a_month": slots,
        "monthly_cost_usd": None if cost is None or slots is None else cost * slots,
    }


def _would_send(home: Home, run: Run, job: Job | None) -> Iterator[dict[str, str]]:
    for _, call in journal.read_kind(home, CallRecorded, changes.family(run)):
        yield {"kind": "call", "target": call.tool, "text": json.dumps(call.args, ensure_ascii=False)}
    if run.status == "succeeded":
        files = attachments.of_run(home, run.id)
        for route in () if is_silent(run) else resolve_routes(run.spec.output, run.spec):
            target = home.env.mask(str(route))
            yield {"kind": "result", "target": target, "text": run.output or ""}
            for file in files:
                yield {"kind": "file", "target": target, "text": f"The file {file.name} ({file.size:,} bytes)"}
        for follower in jobs.followers(home, job) if job else ():
            yield {"kind": "chain", "target": f"job:{follower.name}", "text": run.output or ""}
    elif run.status == "failed" and job:
        for route in job.spec.alert_routes:
            yield {"kind": "alert", "target": home.env.mask(str(route)), "text": run.error or ""}


def _openings(run: Run, met: list[WallMet]) -> Iterator[str]:
    """Only for the walls that a real run would meet too."""
    walls = Walls.of(run.spec)
    given = {*walls.hosts, *map(str, walls.write), "PATH", "HOST"}  # the last two say only that the name is unknown
    for entry in met if is_contained(run.spec) else ():
        if entry.option and entry.option.partition(" ")[2] not in given:
            yield entry.option


def _slots_a_month(job: Job | None) -> int | None:
    if not job or not job.spec.schedule:
        return None
    now = time.time()
    due = list(islice(takewhile(lambda moment: moment <= now + MONTH, job.schedule.times(now)), COUNTED_SLOTS))
    count = round(len(due) * MONTH / (due[-1] - now)) if len(due) == COUNTED_SLOTS else len(due)
    return int(min(count, job.slots_left))
