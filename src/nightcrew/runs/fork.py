"""Continuing a copy of a run from one of its steps."""

from dataclasses import replace

from sqlalchemy import select

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import blobs, journal, lifecycle
from nightcrew.runs.entries import (
    BackendUsed,
    BusDrained,
    CallRecorded,
    Charge,
    Entry,
    FilesChanged,
    Forked,
    ModelFault,
    ModelReply,
    Note,
    NotRecorded,
    NoWall,
    SubagentParked,
    SubagentStarted,
    TurnEnd,
    UserMessage,
    WallMet,
    WorktreeMade,
    WouldAsk,
    every,
)
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.origins import Fork
from nightcrew.runs.records import Run

# These record what the original did, paid for or holds. The copy gets each as a plain note.
_COPIED_AS_NOTES = (
    *(BackendUsed, BusDrained, Charge, FilesChanged, ModelFault),
    *(CallRecorded, NoWall, WallMet, WouldAsk),
    *(NotRecorded, SubagentParked, SubagentStarted, WorktreeMade),
)


def fork(
    home: Home,
    run: Run,
    *,
    at: int | None = None,
    model: str | None = None,
    prompt: str | None = None,
    output: str | None = None,
    rehearse: bool = False,
    background: bool = True,
) -> Run:
    """Queue a copy that keeps the first `at` replies with their results: by default all, but for a last answer."""
    entries = journal.read(home, run.id)
    if not isinstance(run.spec.executor, BuiltIn) or not every(UserMessage, entries):
        raise UsageError(f"Run {run.id} has no steps of the built-in agent, so there is nothing to fork.")
    if prompt is not None and not prompt.strip():
        raise UsageError("The message is empty.")
    shared = _shared(entries, at, with_message=bool(prompt))
    kept = len(every(ModelReply, shared))
    spec = run.spec.but(origin=Fork(run=run.id, at=kept), output=output or "", chat=False, mailbox=None, context=[])
    spec = spec.but(rehearse=rehearse or spec.rehearse)
    if model:
        copy = spec.persona_copy
        copy = copy and copy.model_copy(update={"filled": [name for name in copy.filled if name != "model"]})
        spec = spec.but(model=model, persona_copy=copy)
    with home.db.write():
        made = lifecycle.submit(home, spec, background=background)
        for sha256 in home.db.values(select(blobs.run_blobs.c.sha256).where(blobs.run_blobs.c.run_id == run.id)):
            blobs.keep(home, made.id, sha256)
        for entry in shared:
            journal.append(home, made.id, _copied(entry, same_model=made.spec.model == run.spec.model))
        journal.append(home, made.id, Forked(f"Forked from run {run.id}, with {kept} of its replies."))
        if prompt:
            journal.append(home, made.id, UserMessage(prompt))
    return made


def _shared(entries: list[Entry], at: int | None, *, with_message: bool) -> list[Entry]:
    replies = every(ModelReply, entries)
    if at is None:
        answered = replies and not replies[-1].calls and not every(UserMessage, entries[replies[-1].seq :])
        at = len(replies) - bool(answered and not with_message)
    if not 0 <= at <= len(replies):
        raise UsageError(f"--at: The run has {len(replies)} replies, so give a number from 0 to {len(replies)}.")
    shared = entries[: replies[at].seq - 1] if at < len(replies) else entries
    later = shared[replies[at - 1].seq :] if at else shared
    if at and not replies[at - 1].calls and not with_message and not every(UserMessage, later):
        raise UsageError(f"Reply {at} is the run's answer. Give a --prompt to go on from it, or a smaller --at.")
    return shared[:-1] if isinstance(shared[-1], TurnEnd) else shared


def _copied(entry: Entry, *, same_model: bool) -> Entry:
    if isinstance(entry, ModelReply):  # signed reasoning means nothing to another model
        return replace(entry, usage=None, native=entry.native if same_model else None)
    return Note(entry.text) if isinstance(entry, _COPIED_AS_NOTES) else entry
