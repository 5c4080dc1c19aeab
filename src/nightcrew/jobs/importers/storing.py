"""Storing any number of jobs, all or none, in short transactions.

They are staged, one commit decides, and they are moved into place. If the importer dies, whoever comes next moves
the rest of a decided import, and drops an undecided one.
"""

import os
import time
from dataclasses import fields, replace
from typing import Any

from sqlalchemy import bindparam, select

from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.importers.tables import imports, staged_jobs
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.spec import leader_in
from nightcrew.runs import owners

STEP = 200  # jobs
LONGEST_STEP = 0.03
_OPEN = select(imports)
_NAMED = jobs.SELECT.where(jobs.jobs.c.name == bindparam("name"))
_INSERT = jobs.jobs.insert()


def store(home: Home, planned: list[Job]) -> None:
    """Each takes the place of the job with its name. Leaders come before their followers."""
    import_id = os.urandom(6).hex()
    home.db.execute(imports.insert().values(id=import_id, owner=owners.me(home), status="staging"))
    for start in range(0, len(planned), STEP):
        rows = [{"import_id": import_id, "job": _as_json(job)} for job in planned[start : start + STEP]]
        with home.db.step():
            _still_staging(home, import_id, then="staging")
            home.db.execute(staged_jobs.insert(), rows)
    _still_staging(home, import_id, then="decided")
    finish(home)


def finish(home: Home) -> None:
    """Leave no import half in effect."""
    while step(home):
        pass


def step(home: Home, *, orphans_only: bool = False) -> bool:
    """Move or drop a few staged jobs, and say whether there may be more."""
    found = home.db.rows(_OPEN)
    for each in found:
        if (each["status"] != "staging" and not orphans_only) or not owners.is_alive(home, each["owner"]):
            return _advance(home, each["id"]) or len(found) > 1
    return False


def _advance(home: Home, import_id: str) -> bool:
    this, its = imports.c.id == import_id, staged_jobs.c.import_id == import_id
    with home.db.step():
        home.db.execute(imports.update().where(this, imports.c.status == "staging").values(status="dropped"))
        decided = home.db.value(select(imports.c.status).where(this)) == "decided"
        rows = home.db.rows(select(staged_jobs).where(its).order_by(staged_jobs.c.position).limit(STEP))
        deadline = time.monotonic() + LONGEST_STEP
        for row in rows:
            if decided:
                _put(home, Job(**row["job"]))
            if row is rows[-1] or time.monotonic() > deadline:
                home.db.execute(staged_jobs.delete().where(its, staged_jobs.c.position <= row["position"]))
                break
        if home.db.value(select(staged_jobs.c.position).where(its).limit(1)) is not None:
            return True
        home.db.execute(imports.delete().where(this))
        home.db.after_commit(home.wakeup.notify)
    return False


def _put(home: Home, job: Job) -> None:
    """Jobs have fired, and may have come or gone, since this one was checked."""
    if after := leader_in(job.stored_spec):
        leader = _named(home, after)
        job = replace(job, follows=leader.id) if leader else replace(job, follows=None, status="paused", next_at=None)
    if not (old := _named(home, job.name)):
        home.db.execute(_INSERT, jobs.row_of(replace(job, id=os.urandom(6).hex())))
        return
    job = replace(
        old,
        imported_from=job.imported_from,
        paused_by_import=job.paused_by_import,
        **{key: getattr(job, key) for key in ("stored_spec", "status", "anchor", "follows", "creator", "conversation")},
        secret=job.secret and (old.secret or job.secret),
        ran=old.ran if job.stored_spec.get("times") == old.stored_spec.get("times") else 0,
    )
    if jobs.change(home, job, **jobs.row_of(job) | _standing(job)).status == "paused":
        jobs.drop_unstarted(home, job)


def _standing(job: Job) -> dict[str, Any]:
    paused = {"status": "paused", "next_at": None}
    try:
        return paused if job.status == "paused" else job.standing(time.time())
    except UsageError:  # another machine finishes the import, and lacks the job's zone
        return paused


def _still_staging(home: Home, import_id: str, *, then: str) -> None:
    mine = imports.update().where(imports.c.id == import_id, imports.c.status == "staging")
    if not home.db.execute(mine.values(status=then)):
        raise ConflictError("The import stood still for so long that it was dropped. Nothing changed: import again.")


def _named(home: Home, name: str) -> Job | None:
    row = home.db.row(_NAMED, {"name": name})
    return Job.of(row) if row else None


def _as_json(job: Job) -> dict[str, Any]:
    return {field.name: getattr(job, field.name) for field in fields(job)}
