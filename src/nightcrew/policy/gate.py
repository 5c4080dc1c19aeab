"""What an agent does around each tool call: `check` before it, and `record` with its result."""

import time
from typing import Any, Protocol, cast

from nightcrew.policy import approvals, audit, containment, grants, notices, personas
from nightcrew.policy.acts import READ, SHELL, WRITES
from nightcrew.policy.approvals import Approval
from nightcrew.policy.decision import Action, Rights, Verdict, judge, subject_of
from nightcrew.runs import records
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed, Parked
from nightcrew.runs.session import Call, Session
from nightcrew.runs.tools import ToolError, tool
from nightcrew.units import format_duration


class DeniedError(ToolError):
    """The call may not run. The message is for the model, and the audit trail has the denial already."""


class NotDoneError(DeniedError):
    """A rehearsal has recorded the call in place of running it, which is no failure."""


class StandIn(Protocol):
    """What a rehearsal keeps in its session, to decide each call that is not denied."""

    async def __call__(self, call: Call, asks: Verdict | None, /) -> None: ...


async def check(session: Session, key: str, name: str, args: dict[str, Any], *, changes: bool = True) -> None:
    """Return if the call may run now. Raises DeniedError; Parked, to be checked again on resume; or Failed at expiry.

    `key` is unique in the run, and the same after a resume. `changes` is false for a tool that only reads. Shell and
    file calls are judged under their usual names: shell_exec(command), and read_file, write_file or edit_file(path).
    """
    home = session.home
    rights = session.keep(Rights, lambda: Rights(personas.of(home, session.spec), session.spec.allow))
    verdict = await judge(session, rights, name, args, changes)
    if verdict.action is Action.DENY:
        with session.journal.transaction():
            record(session, key, name, args, "denied", verdict.why)
        raise DeniedError(f"Denied by policy, and not run. {verdict.why} Do not try to get round this.")
    if name == approvals.QUESTION and not session.spec.rehearse:  # it waits for a person anyway
        return None
    containment.enclose(session, key, name, args, verdict.walls)
    place = "outside" if args.get("outside") and rights.persona.contained else None
    persona, workdir = grants.holder(rights.persona.id, session.spec, args.get("needs"), place), None
    if name in (SHELL, READ, *WRITES):
        workdir = grants.workdir_of(session.run.spec)

    async def is_allowed() -> bool:
        if verdict.action is Action.ALLOW:
            return True
        root = records.get(home, session.run.root)  # a rehearsal has its job's grants, and is not among its runs
        job_id = root.job_id or (root.spec.origin.job if isinstance(root.spec.origin, JobSlot) else None)
        scope = (home, persona, job_id, name)
        if grants.covers(*scope, verdict.subject, workdir):
            return True
        patterns = grants.patterns(*scope, workdir)  # judged as rules are, so that one covers no second command
        wider = Rights(rights.persona, [*session.spec.allow, *patterns])
        return bool(patterns) and (await judge(session, wider, name, args, changes)).action is Action.ALLOW

    if session.spec.rehearse:
        stand_in = cast(StandIn, session.kept[StandIn])
        return await stand_in(Call(session, key, name, args), None if await is_allowed() else verdict)
    if _entry(session, key) is None and await is_allowed():
        if verdict.action is not Action.ALLOW:
            session.keep(grants.holder, dict[str, str])[key] = "Let through by an “always” grant."
        return None
    details = {"why": verdict.why, "summary": subject_of(session, name, args), "subject": verdict.subject}
    approval = wait_for(
        session, key, name, args, **details, persona=persona, workdir=workdir, patterns=verdict.patterns
    )
    if approval.state == "denied":
        reason = f"Their reason: {approval.error}" if approval.error else "They gave no reason."
        raise DeniedError(f"A person denied this call, and it was not run. {reason}")


def wait_for(session: Session, key: str, name: str, args: dict[str, Any], **details: Any) -> Approval:
    """The entry of a call or a question, once a person has settled it. Until then raises Parked; at expiry, Failed.

    `details` are those of `approvals.enqueue`.
    """
    home = session.home
    session.keep(Approval, set[str]).add(key)
    with session.journal.transaction():
        approval = approvals.expire(home, approvals.enqueue(home, session.run, key, name, args, **details))
        if not session.scope.attended:
            notices.tell(home, approval)
    call = f"{name}({approval.summary})"
    if approval.state == "pending" and approval.expires_at <= time.time():
        raise Parked(f"Waiting for a person: {call}. {approvals.IN_DOUBT}", None)  # `expire_overdue` wakes it
    if approval.state == "pending":
        verb = f"answer {approval.id[:8]} TEXT" if approval.is_question else f"approve {approval.id[:8]}"
        raise Parked(f"Waiting for a person: {call}. Go on with `nightcrew approvals {verb}`.", approval.expires_at)
    if approval.decided_by == approvals.EXPIRY:
        patience = format_duration(round(approval.expires_at - approval.enqueued_at, 3))
        raise Failed("approval_expired", f"Nobody answered within {patience}, so {call} was not run.")
    return approval


def record(session: Session, key: str, name: str, args: object, outcome: str, text: str = "") -> None:
    """Audit a call's end as executed, failed, invalid or unknown. Call it in the transaction of the call's result."""
    if session.spec.rehearse:
        return
    approval, failed = _entry(session, key), outcome != "executed"
    if approval:
        approvals.withdraw(session.home, session.run.id, key)
        approvals.conclude(session.home, approval, text, failed=failed)
    whose = {"run_id": session.run.id, "client_id": session.spec.agent}
    gated, detail = bool(approval) or outcome == "denied", text[-500:] if failed else None
    granted, by = session.keep(grants.holder, dict[str, str]).pop(key, None), approval.decided_by if approval else None
    detail = " ".join(filter(None, (granted, detail))) or detail
    audit.record(session.home, name, args, outcome, gated=gated, by=by, detail=detail, **whose)


def _entry(session: Session, key: str) -> Approval | None:
    """A run that has never waited is spared the query."""
    may_have_one = session.resumed or key in session.keep(Approval, set[str])
    return approvals.of_call(session.home, session.run.id, key) if may_have_one else None


@tool("read")
async def ask_human(call: Call, question: str, options: list[str] | None = None) -> str:
    """Ask the user and wait, maybe for hours. Only when you cannot go on without the answer."""
    approval = wait_for(call.session, call.key, call.name, call.args, summary=question)
    if approval.state == "denied":
        raise ToolError(f"The person declined to answer. {approval.error or ''}".strip())
    return approval.result or ""
