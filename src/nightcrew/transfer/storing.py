"""Putting imported jobs in the store."""

import os
import time
from dataclasses import replace
from typing import Any

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.schedule import jobs
from nightcrew.schedule.jobs import Job
from nightcrew.schedule.spec import build, check_runnable


def put(
    home: Home, old: Job | None, options: dict[str, Any], *, paused: bool, anchor: float | None
) -> tuple[Job, str | None]:
    """Store a job with just these options, in place of `old`. If this home cannot run it, pause it and say why."""
    options, now, lack = dict(options), time.time(), None
    conversation = options.pop("conversation", None)
    spec = build(home, {}, options, runnable=False)
    try:
        check_runnable(home, spec)
    except UsageError as error:
        lack = str(error)
    before = old.stored_spec if old else {}
    job = old or Job({}, os.urandom(6).hex(), spec.name, "active", now)
    kept_anchor = job.anchor if spec.schedule == before.get("schedule") else now
    job = replace(
        job,
        status="paused" if paused or lack else "active",
        anchor=kept_anchor if anchor is None or abs(anchor - kept_anchor) < 0.001 else anchor,
        ran=job.ran if spec.times == before.get("times") else 0,
        conversation=conversation,
    )
    job = jobs._with_spec(home, job, spec, set(), now)
    if old and job.status != "paused" != old.status and replace(job, status=old.status, next_at=old.next_at) == old:
        return old, lack  # a slot that is overdue stays owed
    if old:
        jobs.change(home, job, **jobs._row(job))
    else:
        home.db.execute(jobs.jobs.insert(), jobs._row(job))
    if job.status == "paused":
        jobs._drop_unstarted(home, job)
    home.db.after_commit(home.bell.ring)
    return job, lack
