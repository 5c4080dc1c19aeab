"""A run's journal: all that has happened in it, in order. What happens next follows from this alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

from sqlalchemy import bindparam, func, select

from nightcrew.home import Home
from nightcrew.runs.outcome import LostError
from nightcrew.runs.records import Run
from nightcrew.runs.tables import events, runs
from nightcrew.store.sharing import in_shared_commit

Kind = Literal[
    "system",  # text: the instructions, fixed so that providers can cache them
    "user",  # text, and maybe `attached`: what the model reads along with it
    "model",  # text, calls [{key, id, name, args}], model, usage
    "intent",  # key: this call is about to start
    "result",  # key, name, text, error
    "trim",  # what no longer fits the model's window
    "note",  # text, for people. Features may keep more in it
    "end",  # status, reason, error, output: the turn is over
]

_INSERT = events.insert()
_AFTER = (
    select(events.c.seq, events.c.at, events.c.kind, events.c.data)
    .where(events.c.run_id == bindparam("run_id"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
)
_FENCED_UPDATE = runs.update().where(runs.c.id == bindparam("run_id"), runs.c.epoch == bindparam("claimed"))


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: int | None = None


@dataclass(frozen=True)
class Event:
    seq: int
    at: float
    kind: Kind
    data: dict[str, Any]


def read(home: Home, run_id: str, after: int = 0) -> list[Event]:
    return [Event(**row) for row in home.db.rows(_AFTER, {"run_id": run_id, "after": after})]


def append(home: Home, run_id: str, kind: Kind, **data: Any) -> None:
    """Add to the journal of a run that nobody is driving."""
    with home.db.write():
        seq = (home.db.value(select(func.max(events.c.seq)).where(events.c.run_id == run_id)) or 0) + 1
        row = {"run_id": run_id, "seq": seq, "at": time.time(), "kind": kind, "data": home.env.mask(data)}
        home.db.execute(_INSERT, row)


class Journal:
    """The owner's handle. `add` only stages: commit before acting on what was added."""

    def __init__(self, home: Home, run: Run, on_commit: Callable[[Event], None]) -> None:
        self._home, self._run, self._on_commit = home, run, on_commit
        self.events = read(home, run.id)
        self._saved = len(self.events)
        self._writes: list[Callable[[], object]] = []
        self._began = time.monotonic() - run.elapsed
        counted = ("tool_calls", "tool_errors", "input_tokens", "output_tokens", "cost")
        self._totals = {name: getattr(run, name) for name in counted}

    def add(self, kind: Kind, usage: Usage | None = None, **data: Any) -> Event:
        if usage:
            data["usage"] = asdict(usage)
        event = Event(len(self.events) + 1, time.time(), kind, self._home.env.mask(data))
        self.events.append(event)
        return event

    def stage(self, write: Callable[[], object]) -> None:
        """Have `write` called inside the next commit, so that it stands or falls with the staged events."""
        self._writes.append(write)

    def commit(self) -> None:
        with self.transaction():
            pass

    async def commit_with_others(self) -> None:
        """`commit`, sharing the disk's flush with the other runs that are at this point."""
        await in_shared_commit(self._home.db, self.commit)

    def note(self, text: str, **data: Any) -> None:
        self.add("note", text=text, **data)
        self.commit()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the staged events together with whatever the block writes. Raises LostError for a former owner."""
        kept = len(self.events)
        try:
            with self._home.db.write():
                yield
                for write in self._writes:
                    write()
                staged = self.events[self._saved :]
                totals = self._totals_with(staged)
                self._write(staged, totals)
        except BaseException:
            del self.events[kept:]
            raise
        self._saved, self._totals, self._writes = len(self.events), totals, []
        for event in staged:
            self._home.db.after_commit(partial(self._on_commit, event))

    def _write(self, staged: list[Event], totals: dict[str, Any]) -> None:
        db, run = self._home.db, self._run
        progress = {"run_id": run.id, "claimed": run.epoch, "elapsed": time.monotonic() - self._began}
        if not db.execute(_FENCED_UPDATE, progress | totals):
            raise LostError(run.id)
        if staged:
            db.execute(_INSERT, [{"run_id": run.id, **vars(event)} for event in staged])

    def _totals_with(self, staged: list[Event]) -> dict[str, Any]:
        totals = dict(self._totals)
        for event in staged:
            if event.kind == "result":
                totals["tool_calls"] += 1
                totals["tool_errors"] += bool(event.data.get("error"))
            if usage := event.data.get("usage"):
                totals["input_tokens"] += usage["input_tokens"]
                totals["output_tokens"] += usage["output_tokens"]
                totals["cost"] = None if None in (totals["cost"], usage["cost"]) else totals["cost"] + usage["cost"]
        return totals

    def turn(self) -> list[Event]:
        """The events since the last turn ended."""
        last = next((event.seq for event in reversed(self.events) if event.kind == "end"), 0)
        return self.events[last:]

    def last_text(self) -> str | None:
        texts = (event.data["text"] for event in reversed(self.turn()) if event.kind == "model")
        return next(filter(None, texts), None)
