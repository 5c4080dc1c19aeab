"""Every change of a run's status. Each is one transaction, and may join the caller's."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any, cast

from sqlalchemy import bindparam, case, func, or_, select

from nightcrew import documents
from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.runs import blobs, dispatch, journal, owners
from nightcrew.runs.entries import Entry, TurnEnd, UserMessage, dump, load
from nightcrew.runs.feature import features
from nightcrew.runs.origins import BatchItem, JobSlot
from nightcrew.runs.outcome import FINAL, OPEN, Outcome
from nightcrew.runs.records import ENDING, Run, get
from nightcrew.runs.spec import RunSpec, this_machine
from nightcrew.runs.tables import events, inbox, runs
from nightcrew.runs.views import last_turn

_INSERT = runs.insert().returning(runs)
_UPDATE = runs.update().where(runs.c.id == bindparam("run_id")).returning(runs)
_EXISTING = select(runs).where(runs.c.id == bindparam("id"))
_NEXT_MESSAGE = select(inbox).where(inbox.c.run_id == bindparam("run_id")).order_by(inbox.c.id).limit(1)
_OWNERS = select(runs.c.owner).where(runs.c.owner.is_not(None)).distinct()
_CLAIM = (
    runs.update()
    .where(runs.c.id == bindparam("run_id"), or_(*(runs.c.status == idle for idle in OPEN if idle != "running")))
    .values(status="running", reason=None, error=None, wake_at=None, epoch=runs.c.epoch + 1)
    .values(started_at=func.coalesce(runs.c.started_at, bindparam("now")))
    .returning(runs)
)
_CLAIM_IF_DUE = _CLAIM.where(runs.c.wake_at <= bindparam("now"))


def id_for(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def admit(home: Home, spec: RunSpec) -> RunSpec:
    """Check a spec against this home, and fill in its defaults. Raises UsageError."""
    if spec.label and not home.db.shared and spec.label not in home.config.daemon.labels:
        raise UsageError(
            f"No daemon would take a run with the label '{spec.label}'. Add it to daemon.labels in config.yaml."
        )
    if not spec.prompt.strip() and not spec.script:
        raise UsageError("The prompt is empty. Say what the agent should do.")
    for name in spec.context:
        documents.check(spec.local_path(name))
    for feature in features(home, spec.executor):
        spec = feature.admit(home, spec)
    return spec


def is_foreign(home: Home, spec: RunSpec) -> bool:
    """In a cluster, any daemon may submit another machine's job. Only the one that runs it can check its paths."""
    return home.db.shared and spec.machine != this_machine()


def admit_here(home: Home, run: Run) -> RunSpec:
    """Admit a foreign run on this machine, where the folder that it was typed in need not exist."""
    cwd = run.spec.cwd if Path(run.spec.cwd).is_dir() else str(Path.home())
    spec = admit(home, run.spec.but(machine=this_machine(), cwd=cwd))
    change(home, run.id, spec=_stored(home, spec))
    return spec


def submit(home: Home, spec: RunSpec, key: str | None = None, *, background: bool = True, **columns: Any) -> Run:
    """Queue a run; the same key twice is the same run. One that is not for the background is the caller's to drive.

    `columns` may give its `id`, `job_id`, `job`, `parent`, `root`, `due_at`, `wake_at` or `priority`.
    """
    if background:
        columns.setdefault("wake_at", time.time())
    else:
        columns["owner"] = owners.me(home)  # so that it shows as interrupted if this process dies before it starts
    return _insert(
        home,
        spec if is_foreign(home, spec) else admit(home, spec),
        key,
        status="queued",
        background=background,
        **columns,
    )


def record(home: Home, spec: RunSpec, key: str, outcome: Outcome, *entries: Entry, **columns: Any) -> Run:
    """Leave a row for work that never started, with the reason."""
    with home.db.write():
        run = _insert(home, spec, key, status="queued", background=True, **columns)
        for entry in () if run.finished else entries:
            journal.append(home, run.id, entry)
        return run if run.finished else conclude(home, run, outcome)


def _insert(home: Home, spec: RunSpec, key: str | None, **columns: Any) -> Run:
    run_id = columns.pop("id", None) or (id_for(key) if key else os.urandom(8).hex())
    stored = _stored(home, spec)
    with home.db.write():
        row = home.db.row(_EXISTING, {"id": run_id})
        if row is None:
            fresh = {"id": run_id, "root": run_id, "spec": stored, "queue": spec.queue, "created_at": time.time()}
            row = home.db.rows(_INSERT, fresh | columns)[0]
            for file in [*spec.files, *(spec.origin.files if isinstance(spec.origin, JobSlot) else ())]:
                blobs.keep(home, run_id, file.sha256)
            _notify(home, Run.of(row))
            dispatch.announce(home, Run.of(row))
    return Run.of(row)


def _stored(home: Home, spec: RunSpec) -> dict[str, Any]:
    masked = home.env.mask(spec.model_dump(mode="json", exclude_defaults=True))
    return masked | {"output": spec.output}  # a route must still work, though its URL may be a secret


def change(home: Home, run_id: str, **columns: Any) -> Run:
    with home.db.write():
        run = Run.of(home.db.rows(_UPDATE, {"run_id": run_id, **columns})[0])
        _notify(home, run)
    return run


def _notify(home: Home, run: Run) -> None:
    if run.wake_at is not None:
        home.db.after_commit(home.wakeup.notify)


def claim(home: Home, run_id: str, *, background: bool, only_if_due: bool = False) -> Run | None:
    """Become the run's only writer, or return None if it is over or has one."""
    parameters = {"run_id": run_id, "now": time.time(), "owner": owners.me(home), "background": background}
    with home.db.write():
        if (row := home.db.row(_CLAIM_IF_DUE if only_if_due else _CLAIM, parameters)) is None:
            return None
        if message := home.db.row(_NEXT_MESSAGE, {"run_id": run_id}):
            last = select(events.c.kind).where(events.c.run_id == run_id).order_by(events.c.seq.desc()).limit(1)
            if home.db.value(last) == TurnEnd.kind:
                journal.append(home, run_id, load(UserMessage.kind, message["data"]))
                home.db.execute(inbox.delete().where(inbox.c.id == message["id"]))
    return Run.of(row)


def turn_end(outcome: Outcome) -> TurnEnd:
    return TurnEnd(outcome.status, outcome.reason, outcome.error, outcome.output)


def settle(home: Home, run_id: str, outcome: Outcome) -> Run:
    """Give the run up. If it is over, what follows from that (deliveries, chains) is in the same transaction."""
    columns = home.env.mask({key: getattr(outcome, key) for key in ENDING}) | {"owner": None}
    with home.db.write():
        current = get(home, run_id)
        standing = current.result if current.is_commissioned else None
        if outcome.status not in FINAL:
            # A wake-up or a cancel that came while the run was still running must not be slept through.
            wake_at = time.time() if current.cancel else current.wake_at or outcome.wake_at
            kept = {"output": standing["output"]} if standing else {}
            return change(home, run_id, **columns | kept, wake_at=wake_at)
        run = change(home, run_id, **columns, wake_at=None, finished_at=time.time())
        for feature in features(home):
            if run.stored_spec.get("rehearse") and not feature.in_rehearsals:
                continue
            if not run.result:
                feature.finished(home, run)
            feature.turn_ended(home, run)
        if standing:
            run = change(home, run_id, **standing)
        if home.db.row(_NEXT_MESSAGE, {"run_id": run_id}):
            # A conversation with an item is no part of its batch, so it goes to the queue.
            _open_next_turn(home, run, background=run.background or isinstance(run.spec.origin, BatchItem))
    return run


def conclude(home: Home, run: Run, outcome: Outcome) -> Run:
    """End a run that nobody is driving."""
    with home.db.write():
        journal.append(home, run.id, turn_end(outcome))
        return settle(home, run.id, outcome)


def wake(home: Home, run: Run, *, announce: bool = True) -> Run:
    """Have a parked run look again at what it waits for. Returns the root, which is what a runner takes.

    Without `announce`, its watcher drives it on, and no process is started for it.
    """
    with home.db.write():
        if not (root := get(home, run.root)).finished:
            root = change(home, root.id, wake_at=time.time())
            if announce:
                dispatch.announce(home, root)
        return root


def cancel(home: Home, run_id: str) -> Run:
    """Ask a run and the runs that it drives to end. One that has started ends when a worker has cleaned up."""
    with home.db.write():
        run = get(home, run_id)
        if run.finished:
            raise ConflictError(f"Run {run.id} is over already: it {run.status}.")
        tree = or_(runs.c.id == run.id, runs.c.root == run.id)
        home.db.execute(runs.update().where(tree, runs.c.status.in_(OPEN)).values(cancel=True))
        home.db.execute(inbox.delete().where(inbox.c.run_id == run.id))
        if run.started_at is None:
            return conclude(home, run, Outcome("cancelled"))
        if run.status != "running":
            wake(home, run)
        return get(home, run.id)


def reply(home: Home, run_id: str, said: str | UserMessage, *, background: bool, reply_to: str | None = None) -> Run:
    """Give a run one more message, which follows any turn in progress. `reply_to` is a route for its answer."""
    said = UserMessage(said) if isinstance(said, str) else said
    if not said.text.strip() and not said.files:
        raise UsageError("The message is empty.")
    with home.db.write():
        run = get(home, run_id)
        if run.status == "skipped":
            raise ConflictError(f"Run {run.id} was skipped, so there is nothing to reply to. Use `nightcrew cron run`.")
        message = {"run_id": run_id, "reply_to": reply_to, "data": home.env.mask(dump(said))}
        home.db.execute(inbox.insert(), message)
        for file in said.files:
            blobs.keep(home, run_id, file.sha256)
        return _open_next_turn(home, run, background=background) if run.finished else run


def waiting_messages(home: Home, run_id: str) -> list[UserMessage]:
    stored = home.db.values(select(inbox.c.data).where(inbox.c.run_id == run_id).order_by(inbox.c.id))
    return [cast(UserMessage, load(UserMessage.kind, data)) for data in stored]


def _open_next_turn(home: Home, run: Run, *, background: bool) -> Run:
    """From here on the run is a conversation, and how it had ended is its result. Each turn of a chat is a result."""
    [message] = home.db.rows(_NEXT_MESSAGE, {"run_id": run.id})
    ended = None if run.is_chat else {key: getattr(run, key) for key in (*ENDING, "finished_at")}
    return _reopen(home, run, background=background, result=run.result or ended, reply_to=message["reply_to"])


def resume(home: Home, run_id: str, *, background: bool) -> Run:
    """Make an interrupted, parked or failed run ready to go on from its journal."""
    with home.db.write():
        run = get(home, run_id)
        if run.status == "running":
            raise ConflictError(f"Run {run.id} is running. Watch it with `nightcrew runs logs --follow {run.id}`.")
        if run.retry and not run.result:
            state = "has recovered: its slot succeeded" if run.recovered else "has been retried"
            raise ConflictError(f"Run {run.id} {state} as run {run.retry}, so a resume could do the work twice.")
        if last_turn(home, run).status == "failed":
            return _reopen(home, run, background=background)
        if run.status == "failed":
            raise ConflictError(f"Run {run.id} was replied to after it failed. `nightcrew runs reply` carries that on.")
        if run.finished:
            raise ConflictError(f"Run {run.id} is over: it {run.status}. `nightcrew runs reply` gives it more to do.")
        return wake(home, run) if background else get(home, run.root)


def _reopen(home: Home, run: Run, *, background: bool, **fresh: Any) -> Run:
    fresh |= {"reason": None, "error": None, "finished_at": None, "cancel": False, "elapsed_before": run.elapsed}
    if run.started_at is None and not is_foreign(home, run.spec):  # it may have ended because it was not admitted
        fresh["spec"] = _stored(home, admit(home, run.spec))
    whose = {"wake_at": time.time()} if background else {"owner": owners.me(home)}
    run = change(home, run.id, status="queued", root=run.id, background=background, **fresh, **whose)
    dispatch.announce(home, run)
    return run


def reap(home: Home) -> None:
    """Mark the runs of dead owners as interrupted. Those that nobody was watching are queued to go on."""
    for owner in home.db.values(_OWNERS):
        if not owners.is_alive(home, owner):
            interrupt(home, runs.c.owner == owner)


def interrupt(home: Home, which: Any) -> None:
    goes_on = (runs.c.background | runs.c.cancel) & (runs.c.root == runs.c.id)
    columns = {"status": "interrupted", "owner": None, "epoch": runs.c.epoch + 1}
    wake_at = case((goes_on, time.time()), else_=runs.c.wake_at)
    home.db.execute(runs.update().where(which, runs.c.status.in_(OPEN)).values(**columns, wake_at=wake_at))
    home.db.after_commit(home.wakeup.notify)
