"""Pruning what is older than `retention`. Rows that belong to a run go with it, through their foreign key."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Table, exists, or_, select, true, tuple_

from nightcrew.batch import steps
from nightcrew.batch.tables import items
from nightcrew.delivery.outbox import OWED, outbox
from nightcrew.home import Home
from nightcrew.jobs.tables import jobs
from nightcrew.memory.versions import versions
from nightcrew.runs import blobs
from nightcrew.runs.tables import runs

ROWS_A_STEP = 100


def prune(home: Home, before: float) -> Iterator[int]:
    """Delete in small transactions, and yield after each how many rows went, so that the caller can let others work."""
    yield from _sweep(home, runs, [runs.c.created_at, runs.c.id], runs.c.created_at < before, _run_is_spent(before))
    yield from steps.sweep(home, before)

    part, later = outbox.alias(), versions.alias()
    loose = outbox.c.run_id.is_(None) & (outbox.c.created_at < before)
    owed = exists().where(part.c.id == outbox.c.id, part.c.status.in_(OWED))
    yield from _sweep(home, outbox, [outbox.c.created_at, outbox.c.id, outbox.c.part], loose, ~owed)

    # A version ages from when it was replaced, so that the latest edit of an old memory can still be undone.
    replaced = exists().where(
        later.c.namespace == versions.c.namespace, later.c.version > versions.c.version, later.c.at < before
    )
    yield from _sweep(home, versions, list(versions.primary_key), versions.c.at < before, replaced)

    home.define_tables()
    yield from _sweep(home, blobs.blobs, [blobs.blobs.c.sha256], blobs.unused(), true())


def _run_is_spent(before: float) -> ColumnElement[bool]:
    """A tree stays whole while any of it is open, recent, is undelivered, or is needed by a job or batch."""
    kin = runs.alias()
    owed = exists().where(outbox.c.run_id == kin.c.id, outbox.c.status.in_(OWED)).correlate(kin)
    live = or_(kin.c.finished_at.is_(None), kin.c.finished_at >= before, owed)
    ties = (kin.c.root == runs.c.root, kin.c.parent == runs.c.id, kin.c.id == runs.c.parent)
    needed = (
        runs.c.root.in_(select(jobs.c.conversation).where(jobs.c.conversation.is_not(None), jobs.c.status != "done")),
        runs.c.root.in_(select(items.c.run_id).where(items.c.status.is_(None), items.c.run_id.is_not(None))),
    )
    return ~or_(*needed, *(exists().where(tie, live).correlate(runs) for tie in ties))


def _sweep(
    home: Home, table: Table, order: list[Any], old: ColumnElement[bool], spent: ColumnElement[bool]
) -> Iterator[int]:
    """Walk the old rows once, so that those which must stay are not looked at again in every step."""
    page = select(*order).where(old).order_by(*order).limit(ROWS_A_STEP)
    found = home.db.rows(page)
    while found:
        first, last = (tuple_(*row.values()) for row in (found[0], found[-1]))
        yield home.db.execute(table.delete().where(tuple_(*order) >= first, tuple_(*order) <= last, old, spent))
        found = home.db.rows(page.where(tuple_(*order) > last))
