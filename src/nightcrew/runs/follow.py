"""Following a run from any process or machine: its journal as it is committed, and a reply as it is written.

A follower only reads the database, so it cannot slow a run. A reply in progress is not journaled. While someone
follows, the runner keeps its text in `drafts`.
"""

import asyncio
import string
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from nightcrew.errors import StoreError
from nightcrew.home import Home
from nightcrew.runs import journal, lifecycle, owners, records
from nightcrew.runs.entries import Charge, Entry, ModelFault, ModelReply, SubagentStarted, TurnEnd
from nightcrew.runs.journal import Journal
from nightcrew.runs.records import Run
from nightcrew.runs.tables import drafts
from nightcrew.store.group_commit import in_shared_commit

POLL = 0.05
REAP_EVERY = 0.5
INTEREST_LASTS = 20.0  # then a follower that has not renewed it counts as gone

_DRAFT = select(drafts).where(drafts.c.run_id == bindparam("run_id"))
_FOLLOWED = select(drafts).where(drafts.c.followed_until > bindparam("now"))
_PUBLISH = drafts.update().where(drafts.c.run_id == bindparam("run"))
_WORD = string.ascii_letters + string.digits + string.punctuation


@dataclass(frozen=True)
class Words:
    """More of a reply that is being written. `offset` is where it goes, so 0 begins a new reply."""

    text: str
    offset: int


class Follower:
    def __init__(self, home: Home, run_id: str, after: int = 0, *, words: bool = False, subagents: bool = False):
        self._home, self.run_id, self._words, self._subagents = home, run_id, words, subagents
        self._read_up_to = {run_id: after}
        self._draft, self._renew_at = "", 0.0
        for child in records.open_subagents(home, run_id) if subagents else ():
            self._read_up_to[child] = journal.length(home, child)

    def read(self) -> list[tuple[str, Entry | Words]]:
        """What is new since the last call, oldest first, each with its run's id."""
        found: list[tuple[str, Entry]] = []
        unread = list(self._read_up_to)
        for run_id in unread:
            for entry in journal.read(self._home, run_id, self._read_up_to[run_id]):
                found.append((run_id, entry))
                self._read_up_to[run_id] = entry.seq
                if self._subagents and isinstance(entry, SubagentStarted) and entry.run_id not in self._read_up_to:
                    self._read_up_to[entry.run_id] = 0
                    unread.append(entry.run_id)
        for run_id, entry in found:
            if run_id == self.run_id and isinstance(entry, ModelReply | ModelFault | Charge | TurnEnd):
                self._draft = ""
            elif isinstance(entry, TurnEnd):
                self._read_up_to.pop(run_id, None)
        found.sort(key=lambda pair: pair[1].at if len(unread) > 1 else 0)
        words = self._new_words() if self._words else None
        return [*found, (self.run_id, words)] if words else [*found]

    def _new_words(self) -> Words | None:
        if time.monotonic() > self._renew_at:
            self._show_interest()
        row = self._home.db.row(_DRAFT, {"run_id": self.run_id})
        if not row or row["after"] < self._read_up_to[self.run_id] or self._draft.startswith(row["text"]):
            return None
        offset = len(self._draft) if row["text"].startswith(self._draft) else 0
        self._draft = row["text"]
        return Words(self._draft[offset:], offset)

    def _show_interest(self) -> None:
        db, interest = self._home.db, {"followed_until": time.time() + INTEREST_LASTS}
        self._renew_at = time.monotonic() + INTEREST_LASTS / 2
        with suppress(StoreError), db.write():  # without it, replies still come whole
            if not db.execute(_PUBLISH, {"run": self.run_id, **interest}):
                db.execute(drafts.insert(), {"run_id": self.run_id, **interest})


async def publish_drafts(home: Home, journals: Mapping[str, Journal]) -> None:
    """The runner's side: store the replies in progress that someone is following."""
    if not any(each.draft for each in journals.values()):
        return
    changed = []
    for row in home.db.rows(_FOLLOWED, {"now": time.time()}):
        if each := journals.get(row["run_id"]):
            text = home.env.mask("".join(each.draft)).rstrip(_WORD)  # half a word could be the start of a secret
            if text and (text, len(each.entries)) != (row["text"], row["after"]):
                changed.append({"run": row["run_id"], "text": text, "after": len(each.entries)})
    if changed:
        await in_shared_commit(home.db, lambda: home.db.execute(_PUBLISH, changed))


async def follow(
    home: Home, run_id: str, after: int = 0, *, words: bool = False, through_outages: bool = True
) -> AsyncIterator[Entry | Words]:
    """One run's news, until it is over or needs a person to go on."""
    follower = Follower(home, run_id, after, words=words and not records.get(home, run_id).finished)
    async for _ in until_it_stops(home, run_id, through_outages=through_outages):
        for _, news in follower.read():
            yield news


async def until_it_stops(home: Home, run_id: str, *, through_outages: bool = True) -> AsyncIterator[None]:
    """Yields whenever it is time to read again, and once more after the run has stopped."""
    reap_at, pause = 0.0, POLL / 10  # a run may be over at once
    while True:
        if time.monotonic() > reap_at:
            lifecycle.reap(home)
            reap_at = time.monotonic() + REAP_EVERY
        run = records.get(home, run_id)
        yield
        if run.finished or _needs_a_person(home, run) or (run.status == "waiting" and not through_outages):
            return
        await asyncio.sleep(pause := min(pause * 1.2, POLL))


def _needs_a_person(home: Home, run: Run) -> bool:
    if run.status == "interrupted":
        return not (run.is_due and (run.cancel or owners.daemon_runs(home, run.queue)))
    return run.waits_for_person and not run.is_due
