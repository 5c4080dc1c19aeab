"""One run at a time changes a git work tree. The runs that want one stand in a line, and the first holds it."""

import time
from pathlib import Path

from sqlalchemy import Column, String, Table, bindparam, select

from nightcrew.home import Home
from nightcrew.runs import dispatch, lifecycle, records
from nightcrew.runs.entries import Note
from nightcrew.runs.origins import BatchItem
from nightcrew.runs.outcome import Parked
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session
from nightcrew.runs.spec import this_machine
from nightcrew.runs.tables import run_key, runs
from nightcrew.store.schema import Time, metadata

LOOK_AGAIN = 15.0  # a holder that ends wakes the next run, but one that crashes cannot

holds = Table(
    "holds",
    metadata,
    run_key(primary_key=True),  # a root, so that subagents share its hold
    Column("tree", String, primary_key=True),  # MACHINE:PATH
    Column("party", String, nullable=False),  # the batch whose items share the hold; else the run
    Column("since", Time, nullable=False),  # when the party joined the line
)

_RELEASE = holds.delete().where(holds.c.run_id == bindparam("run")).returning(holds.c.tree)
_IN_LINE = holds.c.tree == bindparam("tree")
_FIRST = select(holds).where(_IN_LINE).order_by(holds.c.since, holds.c.party).limit(1)
_OF_PARTY = select(holds).where(_IN_LINE, holds.c.party == bindparam("party"))


async def take(session: Session, top: Path) -> None:
    """Return once the run holds the tree. Until then raises Parked."""
    home, tree = session.home, f"{this_machine()}:{top}"
    if holder := await session.journal.commit_with_others(lambda: _join_the_line(home, session.run.root, tree)):
        whose = f"run {holder.id}" + (f" of the job {holder.job}" if holder.job else "")
        why = f"Waiting for {whose}, which holds {top}. To work beside it, use --worktree or --share-workdir."
        if not any(isinstance(entry, Note) and entry.text == why for entry in session.journal.turn()):
            session.journal.add(Note(why))
        raise Parked(why, time.time() + LOOK_AGAIN, "workdir")


def _join_the_line(home: Home, root_id: str, tree: str) -> Run | None:
    """Returns the run that holds the tree, unless that is one of our own party."""
    root = records.get(home, root_id)
    party = root.spec.origin.batch if isinstance(root.spec.origin, BatchItem) else root.id
    ours = home.db.rows(_OF_PARTY, {"tree": tree, "party": party})
    if all(row["run_id"] != root.id for row in ours):
        since = ours[0]["since"] if ours else time.time()
        home.db.execute(holds.insert(), {"run_id": root.id, "tree": tree, "party": party, "since": since})
    first = _first(home, tree)
    return first[1] if first and first[0] != party else None


def release(home: Home, run: Run) -> None:
    """Called in the transaction that ends a turn."""
    for tree in home.db.values(_RELEASE, {"run": run.id}):
        if first := _first(home, tree):
            party = select(holds.c.run_id).where(holds.c.tree == tree, holds.c.party == first[0])
            for waiting in records.newest(home, runs.c.id.in_(party), runs.c.reason == "workdir"):
                lifecycle.wake(home, waiting, announce=waiting.background)


def _first(home: Home, tree: str) -> tuple[str, Run] | None:
    """The party that holds the tree, and one of its runs. Those that have crashed lose their place."""
    while row := home.db.row(_FIRST, {"tree": tree}):
        if dispatch.will_go_on(home, run := records.get(home, row["run_id"]), patience=LOOK_AGAIN):
            return row["party"], run
        home.db.execute(holds.delete().where(holds.c.run_id == run.id, holds.c.tree == tree))
    return None
