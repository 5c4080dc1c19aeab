"""The queue of calls and questions that wait for a person. Each change of state is one conditional update."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal

from sqlalchemy import JSON, Column, ColumnElement, Integer, String, Table, Text, bindparam, literal_column, select

from nightcrew import steady_clock
from nightcrew.delivery import outbox
from nightcrew.errors import ConflictError, NotFoundError, UsageError
from nightcrew.home import Home
from nightcrew.policy import audit, grants
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs import dispatch, lifecycle, records
from nightcrew.runs.records import Run
from nightcrew.runs.tables import partial_index, run_key, runs
from nightcrew.runs.tools import first_argument
from nightcrew.store.schema import Time, metadata
from nightcrew.text import clip, one_line
from nightcrew.units import iso

State = Literal["pending", "approved", "denied", "executed", "failed"]
QUESTION = "ask_human"
EXPIRY, RUN_END = "expiry", "the run's end"  # what denies an entry that no person did
RESULT_SHARE = 2000
STEP = 50  # entries settled in one transaction
PROBATION = 300.0  # how long a leap of the clock must hold before anything expires by it
IN_DOUBT = "Its time is up by a clock that has just leapt ahead. It expires if that holds for five minutes."

approvals = Table(
    "approvals",
    metadata,
    Column("id", String, primary_key=True),  # derived from the run, the key and the call: it fits no other call
    run_key(),
    Column("key", String, nullable=False),
    Column("root", String, nullable=False),
    Column("job_id", String, index=True),
    Column("job", String),  # its name, to show
    Column("persona", String),
    Column("client_id", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("args", JSON, nullable=False),
    Column("subject", Text, nullable=False),
    Column("workdir", Text),  # where a grant would hold
    Column("patterns", JSON, nullable=False, server_default="[]"),  # what could be granted in place of the subject
    Column("summary", Text, nullable=False),
    Column("why", Text, nullable=False),
    Column("state", String, nullable=False),
    Column("hit_count", Integer, nullable=False),  # how many of a job's runs in a row have asked this unanswered
    Column("enqueued_at", Time, nullable=False),
    Column("expires_at", Time, nullable=False),
    Column("told_at", Time),
    Column("decided_at", Time),
    Column("decided_by", String),
    Column("result", Text),  # the start of what the call returned; for a question, the answer
    Column("error", Text),  # why it was denied, or how the call failed
    partial_index("approvals_pending", "enqueued_at", where="state = 'pending'"),
)
_PENDING = approvals.c.state == literal_column("'pending'")  # with a parameter, SQLite would plan each query anew
_PENDING_OF_RUN = select(approvals).where(approvals.c.run_id == bindparam("run_id"), _PENDING)


@dataclass(frozen=True)
class Approval:
    id: str
    run_id: str
    key: str
    root: str
    job_id: str | None
    job: str | None
    persona: str | None
    client_id: str
    tool: str
    args: dict[str, Any]
    subject: str
    workdir: str | None
    patterns: list[str]
    summary: str
    why: str
    state: State
    hit_count: int
    enqueued_at: float
    expires_at: float
    told_at: float | None
    decided_at: float | None
    decided_by: str | None
    result: str | None
    error: str | None

    @property
    def is_question(self) -> bool:
        return self.tool == QUESTION

    @property
    def options(self) -> list[str]:
        return [str(option) for option in self.args.get("options") or []] if self.is_question else []

    def scope(self, pattern: bool = False) -> str:
        """What "always" would grant, and to whom."""
        whom = f"the job '{self.job}'" if self.job else f"the persona '{self.persona}'"
        calls = " and ".join(
            f"{self.tool}({one_line(each)})" for each in (self.patterns if pattern else [self.subject])
        )
        if self.tool == "web_fetch" and "/" not in self.subject:
            calls = f"any address on {self.subject}"
        return f"{calls}, for {whom}" + (f", in {self.workdir}" if self.workdir else "")

    def entry(self) -> dict[str, Any]:
        """Its JSON in hal0's shape, where times are seconds since the epoch."""
        shown = {name: value for name, value in asdict(self).items() if name not in ("key", "subject", "told_at")}
        return shown | {"always": self.scope(), "always_pattern": self.scope(True) if self.patterns else None}


def describe(home: Home, approval: Approval) -> dict[str, Any]:
    """Its JSON, with ISO times."""
    entry, zone = approval.entry(), home.zone
    return entry | {name: iso(value, zone) for name, value in entry.items() if name.endswith("_at")}


def shown_state(home: Home, approval: Approval) -> str:
    """The state for people. hal0's `denied` also covers entries that expired, or were withdrawn or replaced."""
    if approval.decided_by == RUN_END:
        later = approvals.c.enqueued_at > approval.enqueued_at, approvals.c.hit_count == approval.hit_count + 1
        replaced = approval.job_id and newest(home, approvals.c.job_id == approval.job_id, *later, limit=1)
        return "replaced" if replaced else "withdrawn"
    return "expired" if approval.decided_by == EXPIRY else approval.state


def newest(home: Home, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Approval]:
    query = select(approvals).where(*conditions).order_by(approvals.c.enqueued_at.desc()).limit(limit)
    return [Approval(**row) for row in home.db.rows(query)]


def pending(home: Home, root: str | None = None) -> list[Approval]:
    """What can be answered now, oldest first: everything, or that of one run and its subagents."""
    of_run = [(approvals.c.root == root) | (approvals.c.run_id == root)] if root else []
    return newest(home, _PENDING, approvals.c.expires_at > time.time(), *of_run)[::-1]


def find(home: Home, prefix: str) -> Approval:
    if not (found := newest(home, approvals.c.id == home.db.complete(approvals.c.id, prefix, "approval"))):
        raise NotFoundError(f"There is no approval {prefix}.")
    return found[0]


def of_call(home: Home, run_id: str, key: str) -> Approval | None:
    return next(iter(newest(home, approvals.c.run_id == run_id, approvals.c.key == key, limit=1)), None)


def enqueue(
    home: Home,
    run: Run,
    key: str,
    tool: str,
    args: dict[str, Any],
    *,
    why: str = "",
    summary: str | None = None,
    subject: str | None = None,
    client_id: str | None = None,
    persona: str | None = None,
    workdir: str | None = None,
    patterns: Sequence[str] = (),
) -> Approval:
    """Queue a call or a question, or return its entry as it now stands. `notices.tell` makes it known."""
    main = first_argument(args) if summary is None else summary
    told = home.env.mask({"tool": tool, "args": args, "subject": main if subject is None else subject, "why": why})
    approval_id = lifecycle.id_for(json.dumps([run.id, key, tool, told["args"]], sort_keys=True))
    with home.db.write():
        if found := newest(home, approvals.c.id == approval_id):
            return found[0]
        now, patience = steady_clock.now(home.path, PROBATION).latest, home.config.approvals.expire_after
        root = records.get(home, run.root)
        row: dict[str, Any] = {"id": approval_id, "run_id": run.id, "key": key, "root": run.root}
        row |= {"persona": persona or records.get(home, run.id).spec.persona, "client_id": client_id or run.spec.agent}
        row |= {"state": "pending", "summary": one_line(home.env.mask(main)), "job_id": root.job_id, "job": root.job}
        row |= {"workdir": workdir, "patterns": list(patterns)}
        earlier = _unanswered_before(home, root.job_id, tool, since=now - patience) if root.job_id else None
        series = {"hit_count": earlier.hit_count + 1, "told_at": earlier.told_at} if earlier else {"hit_count": 1}
        times = {"enqueued_at": now, "expires_at": now + patience}
        approval = Approval(**home.db.rows(approvals.insert().returning(approvals), told | row | series | times)[0])
        _record(home, approval, "enqueued", detail=why or None)
    return approval


def _unanswered_before(home: Home, job_id: str, tool: str, since: float) -> Approval | None:
    """The entry of a run of this job that a newer slot has replaced. One notice stands for them all."""
    for earlier in newest(home, approvals.c.job_id == job_id, approvals.c.tool == tool, limit=1):
        replaced = home.db.value(select(runs.c.cancel).where(runs.c.id == earlier.root))
        if replaced and earlier.decided_by in (None, RUN_END) and (earlier.told_at or since) > since:
            return earlier
    return None


def approve(
    home: Home, prefix: str, *, by: str, always: bool = False, pattern: bool = False, wake: bool = True
) -> Approval:
    """Let the call run. Raises NotFoundError, or ConflictError if it was settled already.

    With `always` the call is granted from now on, and with `pattern` its patterns are.
    Without `wake`, the caller drives the run on, and other runs are left as they are.
    """
    always = always or pattern
    with dispatch.together(home) if always else nullcontext(), home.db.write():
        approval = _open(home, prefix)
        if approval.is_question:
            raise UsageError(f"This is a question. Use `nightcrew approvals answer {approval.id[:8]} TEXT`.")
        if pattern and not approval.patterns:
            raise UsageError("There is no safe pattern for this call. Grant the call itself, or write a rule.")
        approval = _decide(home, approval, "approved", "approved", by, wake)
        if always:
            whose = {name: getattr(approval, name) for name in ("job_id", "job", "tool", "workdir")}
            for subject in approval.patterns if pattern else [approval.subject]:
                grants.add(home, persona=approval.persona or "", **whose, subject=subject, pattern=pattern, by=by)
            if wake:
                home.db.after_commit(partial(_approve_alike, home, approval, by))
    return approval


def _approve_alike(home: Home, granted: Approval, by: str) -> None:
    covered = [approvals.c[name] == getattr(granted, name) for name in ("persona", "tool", "subject", "workdir")]
    covered += [approvals.c.job_id == granted.job_id] if granted.job_id else []
    in_time = approvals.c.expires_at > time.time()
    _settle_all(home, lambda other: _decide(home, other, "approved", "approved", by, True), in_time, *covered)


def _settle_all(home: Home, settle: Callable[[Approval], object], *conditions: ColumnElement[bool]) -> None:
    """Settle the pending entries that meet the conditions, oldest first, in steps that keep no other writer waiting."""
    step = select(approvals).where(_PENDING, *conditions).order_by(approvals.c.enqueued_at).limit(STEP)
    with dispatch.together(home):
        while rows := home.db.rows(step):
            with home.db.step():
                for row in rows:
                    settle(Approval(**row))


def deny(home: Home, prefix: str, reason: str | None = None, *, by: str, wake: bool = True) -> Approval:
    """Refuse a call, or decline a question. The model reads the reason, and the run goes on."""
    with home.db.write():
        return _decide(home, _open(home, prefix), "denied", "denied", by, wake, error=(reason or "").strip() or None)


def answer(home: Home, prefix: str, text: str, *, by: str, wake: bool = True) -> Approval:
    if not text.strip():
        raise UsageError("The answer is empty.")
    with home.db.write():
        approval = _open(home, prefix)
        if not approval.is_question:
            raise UsageError(f"This is a call, not a question. Use `nightcrew approvals approve {approval.id[:8]}`.")
        return _decide(home, approval, "approved", "answered", by, wake, result=text.strip())


def _open(home: Home, prefix: str) -> Approval:
    refuse_inside_a_run("answer approvals")
    approval = find(home, prefix)
    if approval.decided_by == RUN_END and approval.job_id:  # the one notice leads to the same call of a newer run
        same = (approval.job_id, approval.tool, approval.args)
        approval = next((later for later in pending(home) if (later.job_id, later.tool, later.args) == same), approval)
    name = f"Approval {approval.id[:8]}"
    if approval.state == "pending" and approval.expires_at <= time.time() and not is_overdue(home, approval):
        raise ConflictError(f"{name} cannot be answered now. {IN_DOUBT}")
    if approval.decided_by == EXPIRY or is_overdue(home, approval):
        raise ConflictError(f"{name} has expired. `nightcrew runs resume {approval.root}` lets the run try again.")
    if approval.decided_by == RUN_END:
        raise ConflictError(f"{name} no longer waits: its run has ended. See `nightcrew approvals list`.")
    if approval.state != "pending":
        verb = "denied" if approval.state == "denied" else "answered" if approval.is_question else "approved"
        raise ConflictError(f"{name} was {verb} already, by {approval.decided_by}.")
    return approval


def _decide(home: Home, approval: Approval, state: State, outcome: str, by: str, wake: bool, **said: Any) -> Approval:
    decision = {"state": state, "decided_at": time.time(), **home.env.mask({"decided_by": by, **said})}
    with home.db.write():
        update = approvals.update().where(approvals.c.id == approval.id, _PENDING).values(decision)
        if not (rows := home.db.rows(update.returning(approvals))):
            return find(home, approval.id)
        approval = Approval(**rows[0])
        _record(home, approval, outcome, detail=approval.error or approval.result)
        if approval.told_at:
            _amend_notice(home, approval, outcome)
        if wake:
            lifecycle.wake(home, records.get(home, approval.run_id))
    return approval


def _amend_notice(home: Home, approval: Approval, outcome: str) -> None:
    """Rewrite the notice of a settled approval, so that it says who decided and has no buttons."""
    if outcome == "withdrawn" and approval.job_id and records.get(home, approval.root).cancel:
        return  # a newer slot may have replaced the run, and the one notice then stands for that too
    told = approval
    if approval.hit_count > 1:
        series = (approvals.c.job_id == approval.job_id, approvals.c.told_at == approval.told_at)
        told = min(newest(home, *series), key=lambda each: each.hit_count)
    if outcome == "expired":
        verdict = "**Expired:** nobody answered in time."
    elif outcome == "withdrawn" or told.args != approval.args:
        verdict = "**Withdrawn:** the run no longer waits."
    else:
        said = approval.error or approval.result
        verdict = f"**{outcome.title()}** by {approval.decided_by}{f': {said}' if said else '.'}"

    def rewritten(notice: str) -> str:
        call = notice[notice.find("```") : notice.rfind("```") + 3]
        return f"{one_line(verdict, 300)}\n\nRun {told.root[:8]}, `{told.tool}`:\n\n{call}"

    outbox.amend(home, told.root, told.id, rewritten)


def is_overdue(home: Home, approval: Approval) -> bool:
    return (
        approval.state == "pending"
        and approval.expires_at <= time.time()
        and approval.expires_at <= _earliest_now(home)
    )


def _earliest_now(home: Home) -> float:
    """The earliest that the true time can be. An expiry cannot be undone, so it goes by this."""
    return steady_clock.now(home.path, PROBATION).earliest


def expire(home: Home, approval: Approval, *, wake: bool = False) -> Approval:
    """The entry as it stands once its time is taken into account."""
    if not is_overdue(home, approval):
        return approval
    return _decide(home, approval, "denied", "expired", EXPIRY, wake, error="Nobody answered in time.")


def expire_overdue(home: Home) -> None:
    """A daemon wakes a run at its expiry. This is for when none runs, or the clock was in doubt at that moment."""
    _settle_all(home, lambda overdue: expire(home, overdue, wake=True), approvals.c.expires_at <= _earliest_now(home))


def withdraw(home: Home, run_id: str, key: str | None = None) -> None:
    """Take a run's pending entries, or one of them, off the queue."""
    for row in home.db.rows(_PENDING_OF_RUN, {"run_id": run_id}):
        if key in (None, row["key"]):
            _decide(home, Approval(**row), "denied", "withdrawn", RUN_END, False, error="The run no longer waits.")


def conclude(home: Home, approval: Approval, text: str, *, failed: bool) -> None:
    """Say what became of an approved call."""
    told = {} if approval.is_question else {"error" if failed else "result": clip(home.env.mask(text), RESULT_SHARE)}
    update = approvals.update().where(approvals.c.id == approval.id, approvals.c.state == "approved")
    home.db.execute(update.values(state="failed" if failed else "executed", **told))


def _record(home: Home, approval: Approval, outcome: str, detail: str | None) -> None:
    whose = {"run_id": approval.run_id, "client_id": approval.client_id}
    audit.record(
        home, approval.tool, approval.args, outcome, gated=True, by=approval.decided_by, detail=detail, **whose
    )
