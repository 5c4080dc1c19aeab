"""Which host each job is on, and the queue for hosts that are full."""

import time
from collections import Counter

from sqlalchemy import JSON, Column, Integer, RowMapping, String, Table, Text, select

from nightcrew.external.ssh import hosts
from nightcrew.home import Home
from nightcrew.runs import dispatch, lifecycle
from nightcrew.runs.records import Run, get
from nightcrew.runs.tables import partial_index, run_key, runs
from nightcrew.store.schema import Time, metadata

LOOK_AGAIN = 30.0  # a freed slot wakes its next job at once; this covers an edit of max_jobs
UNCLAIMED = 10.0  # a run that has been due for this long has no worker on the way

placements = Table(
    "remote_jobs",
    metadata,
    run_key(primary_key=True),
    Column("creator", String, index=True),
    Column("choices", JSON, nullable=False),  # the aliases that it may go to
    Column("host", String),  # null until one is picked; then for good, since the conversation lives there
    Column("slot", String),  # wanted, held, or null between turns
    Column("warning", Text),  # why its last turn, which is over here, may be going on there
    Column("copied", Integer, nullable=False, server_default="0"),  # how far the journal there has been copied
    Column("since", Time, nullable=False),
    partial_index("remote_jobs_in_line", "since", where="slot IS NOT NULL"),
)


def placement(home: Home, run_id: str) -> RowMapping | None:
    return home.db.row(select(placements).where(placements.c.run_id == run_id))


def take(home: Home, run: Run) -> str | None:
    """The host on which the run holds a slot, or None while it stands in line."""
    with home.db.write():
        row = placement(home, run.id)
        if row is None:
            choices = [target.alias for target in hosts.candidates(home, run.spec)]
            fresh = {"run_id": run.id, "creator": run.spec.creator, "choices": choices}
            home.db.execute(placements.insert(), fresh | {"slot": "wanted", "since": time.time()})
        elif row["slot"] is None:
            change(home, run.id, slot="wanted", since=time.time(), warning=None)
        _fill(home, asking=run.id)
        row = placement(home, run.id)
        return row["host"] if row and row["slot"] == "held" else None


def free(home: Home, run_id: str) -> None:
    with home.db.write():
        change(home, run_id, slot=None)
        _fill(home)


def change(home: Home, run_id: str, **columns: object) -> None:
    home.db.execute(placements.update().where(placements.c.run_id == run_id).values(**columns))


def busy(home: Home) -> Counter[str]:
    held = select(placements.c.host).where(placements.c.slot.is_not(None), placements.c.slot == "held")
    return Counter(home.db.values(held))


def _fill(home: Home, asking: str | None = None) -> None:
    """Give free slots to those who have waited longest, each on the least busy of its hosts."""
    load, known = busy(home), home.config.remote.hosts
    attended = (runs.c.status != "interrupted") | runs.c.wake_at.is_not(None)
    line = select(placements).join(runs).where(placements.c.slot.is_not(None), placements.c.slot == "wanted", attended)

    def has_room(alias: str) -> bool:  # a job whose host has left the config goes on, to fail with that reason
        return alias not in known or load[alias] < (known[alias].max_jobs or float("inf"))

    for row in home.db.rows(line.order_by(placements.c.since)):
        if free_hosts := [alias for alias in row["choices"] if has_room(alias)]:
            alias = min(free_hosts, key=load.__getitem__)
            load[alias] += 1
            change(home, row["run_id"], slot="held", host=alias, choices=[alias])
            if row["run_id"] != asking:
                lifecycle.wake(home, get(home, row["run_id"]), announce=get(home, row["run_id"]).background)


def revive(home: Home, run: Run) -> None:
    """With no daemon, whoever looks at a run that has lost its process starts another."""
    if run.finished or run.status == "running" or run.wake_at is None or not dispatch.needs_a_process(home, run.queue):
        return
    if run.status == "interrupted" or run.wake_at < time.time() - UNCLAIMED:
        with home.db.write():
            if get(home, run.id) == run:
                lifecycle.wake(home, lifecycle.change(home, run.id, status="queued"))


def revive_all(home: Home) -> None:
    lifecycle.reap(home)
    holders = select(runs).join(placements).where(placements.c.slot.is_not(None), placements.c.slot == "held")
    for row in home.db.rows(holders):
        revive(home, Run.of(row))
