"""A run's journal: all that has happened in it, in order. What happens next follows from this alone."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from sqlalchemy import ColumnElement, bindparam, func, select

from nightcrew.documents import Content
from nightcrew.home import Home
from nightcrew.runs import blobs, entries
from nightcrew.runs.blobs import Blob, Part
from nightcrew.runs.entries import Charge, Entry, ModelFault, ModelReply, Note, ToolResult, TurnEnd, every, last
from nightcrew.runs.outcome import LostError
from nightcrew.runs.records import Run
from nightcrew.runs.tables import events, runs
from nightcrew.store.group_commit import in_shared_commit
from nightcrew.units import iso

E = TypeVar("E", bound=Entry)
T = TypeVar("T")

_INSERT = events.insert()
_COLUMNS = (events.c.kind, events.c.data, events.c.seq, events.c.at)
_OF_RUN = events.c.run_id == bindparam("run_id")
_AFTER = select(*_COLUMNS).where(_OF_RUN, events.c.seq > bindparam("after")).order_by(events.c.seq)
_LENGTH = select(func.max(events.c.seq)).where(_OF_RUN)
_FENCED_UPDATE = runs.update().where(runs.c.id == bindparam("run_id"), runs.c.epoch == bindparam("claimed"))
_TOTALS = ("tool_calls", "tool_errors", "input_tokens", "output_tokens", "cost")


def read(home: Home, run_id: str, after: int = 0) -> list[Entry]:
    return [entries.load(**row) for row in home.db.rows(_AFTER, {"run_id": run_id, "after": after})]


def read_kind(home: Home, kind: type[E], *which: ColumnElement[bool]) -> list[tuple[str, E]]:
    """The entries of one kind in the runs that meet a condition, in order, each with its run's id."""
    query = select(events.c.run_id, *_COLUMNS).join(runs).where(events.c.kind == kind.kind, *which)
    rows = map(dict, home.db.rows(query.order_by(events.c.run_id, events.c.seq)))
    return [(row.pop("run_id"), cast(E, entries.load(**row))) for row in rows]


def read_last(home: Home, run_id: str, kind: type[E]) -> E | None:
    query = select(*_COLUMNS).where(events.c.run_id == run_id, events.c.kind == kind.kind)
    row = home.db.row(query.order_by(events.c.seq.desc()).limit(1))
    return cast(E, entries.load(**row)) if row else None


def length(home: Home, run_id: str) -> int:
    return int(home.db.value(_LENGTH, {"run_id": run_id}) or 0)


def append(home: Home, run_id: str, entry: Entry) -> None:
    """Add to the journal of a run that nobody is driving."""
    with home.db.write():
        row = {"run_id": run_id, "seq": length(home, run_id) + 1, "at": time.time(), "kind": entry.kind}
        home.db.execute(_INSERT, row | {"data": home.env.mask(entries.dump(entry))})


def describe(home: Home, entry: Entry) -> dict[str, Any]:
    """An entry's JSON."""
    return {
        "seq": entry.seq,
        "at": iso(entry.at, home.zone),
        "kind": entry.kind,
        "data": entries.dump(entry, whole=True),
    }


class Journal:
    """The owner's handle. `add` only stages: commit before acting on what was added."""

    def __init__(self, home: Home, run: Run, on_commit: Callable[[Entry], None]) -> None:
        self._home, self._run, self._on_commit = home, run, on_commit
        self.entries = read(home, run.id)
        self.draft: list[str] = []  # the reply in progress, for followers
        self._saved = len(self.entries)
        self._lock = threading.RLock()  # a shared commit may be made in a thread, while the run's other calls go on
        self._writes: list[Callable[[], object]] = []
        self._began = time.monotonic() - run.elapsed
        self._totals = {name: getattr(run, name) for name in _TOTALS}

    def add(self, entry: Entry) -> None:
        """What the journal then holds is a copy, with secrets masked."""
        data = self._home.env.mask(entries.dump(entry))
        with self._lock:
            self.entries.append(entries.load(entry.kind, data, len(self.entries) + 1, time.time()))
        if isinstance(entry, ModelReply | ModelFault | Charge):
            self.draft.clear()

    def write(self, entry: Entry) -> None:
        self.add(entry)
        self.commit()

    def note(self, text: str) -> None:
        self.write(Note(text))

    def attach(self, data: bytes, media_type: str, name: str) -> Blob:
        """A blob for an entry to refer to. It is stored by the next commit, and kept as long as the run."""
        self.stage(lambda: blobs.keep(self._home, self._run.id, blobs.put(self._home, data)))
        return Blob.of(data, media_type, name)

    def parts(self, content: Iterable[Content]) -> list[Part]:
        return [one if isinstance(one, str) else self.attach(one.data, one.media_type, one.name) for one in content]

    def stage(self, write: Callable[[], object]) -> None:
        """Have `write` called inside the next commit, so that it stands or falls with the staged entries."""
        with self._lock:
            self._writes.append(write)

    def commit(self) -> None:
        with self.transaction():
            pass

    async def commit_with_others(self, write: Callable[[], T | None] = lambda: None) -> T | None:
        """Call `write` in a `transaction` that is shared with other runs, and holds none of them up."""

        def commit() -> T | None:
            with self.transaction():
                return write()

        return await in_shared_commit(self._home.db, commit)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the staged entries together with whatever the block writes. Raises LostError for a former owner."""
        with ExitStack() as locked, ExitStack() as on_failure:
            with self._home.db.write():
                locked.enter_context(self._lock)  # only now, or two threads could wait for each other
                on_failure.callback(self.entries.__delitem__, slice(len(self.entries), None))
                yield
                for write in self._writes:
                    write()
                staged = self.entries[self._saved :]
                totals = self._totals_with(staged)
                self._store(staged, totals)
            on_failure.pop_all()
            self._saved, self._totals, self._writes = len(self.entries), totals, []
        for entry in staged:
            self._home.db.after_commit(partial(self._on_commit, entry))

    def _store(self, staged: list[Entry], totals: dict[str, Any]) -> None:
        db, run = self._home.db, self._run
        progress = {"run_id": run.id, "claimed": run.epoch, "elapsed": time.monotonic() - self._began}
        if not db.execute(_FENCED_UPDATE, progress | totals):
            raise LostError(run.id)
        if rows := [{"seq": e.seq, "at": e.at, "kind": e.kind, "data": entries.dump(e)} for e in staged]:
            db.execute(_INSERT, [row | {"run_id": run.id} for row in rows])

    def _totals_with(self, staged: list[Entry]) -> dict[str, Any]:
        totals = dict(self._totals)
        for entry in staged:
            match entry:
                case ToolResult():
                    totals["tool_calls"] += 1
                    totals["tool_errors"] += entry.error
                case ModelReply(usage=usage) | Charge(usage=usage) if usage:
                    totals["input_tokens"] += usage.input_tokens
                    totals["output_tokens"] += usage.output_tokens
                    totals["cost"] = (
                        None if totals["cost"] is None or usage.cost is None else totals["cost"] + usage.cost
                    )
        return totals

    def turn(self) -> list[Entry]:
        """The entries since the last turn ended."""
        end = last(TurnEnd, self.entries)
        return self.entries[end.seq if end else 0 :]

    def last_text(self) -> str | None:
        return next((reply.text for reply in reversed(every(ModelReply, self.turn())) if reply.text), None)
