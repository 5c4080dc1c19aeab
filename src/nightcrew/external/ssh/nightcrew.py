"""A job on another nightcrew, whose journal is copied into this one's."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from nightcrew.external.acp.record import Record
from nightcrew.external.ssh import protocol, slots
from nightcrew.external.ssh.errors import LinkError, RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.external.ssh.probe import probed
from nightcrew.home import Home
from nightcrew.policy import approvals, gate, grants
from nightcrew.runs.entries import Entry, LinkChanged, TaskEnded, TaskSent, TurnEnd, every
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.outcome import FINAL, Outcome, Parked
from nightcrew.runs.session import Session

LOOK_AGAIN = 300.0  # while a person is waited for, who may answer on the other machine
_OPTIONS = {"backend", "model", "agent", "memory", "tools", "allow", "max_iterations", "max_cost", "check", "quiet"}
_OPTIONS |= {"worktree", "share_workdir", "allow_read", "allow_write", "allow_host"}


def _job(entries: Sequence[Entry]) -> dict[str, Any]:
    """Which run there, and which of its turns."""
    return {"key": probed(entries).key, "turn": len(every(TurnEnd, entries))}


async def work(session: Session, target: Target) -> str:
    journal, record, spec = session.journal, Record(session), session.spec
    options: dict[str, Any] = {"model": target.host.model, "tools": target.host.toolsets or None}
    options |= spec.model_dump(include=_OPTIONS, exclude_defaults=True)
    options |= {"prompt": record.message(from_start=True), "persona": target.profile, "timeout": spec.timeout}
    if (own_words := session.run.spec.users_words) != options["prompt"]:
        options["own_words"] = own_words
    if not record.state.sent:
        far_id = id_for(probed(journal.entries).key)
        journal.write(TaskSent(f"The task goes to {target.alias}, as its run {far_id}.", far_id))
    reply = record.message() if _job(journal.entries)["turn"] else None
    decisions: dict[str, Any] = {}
    while True:
        state = await _attach(session, target, spec=options, reply=reply, depth=spec.hops + 1, decisions=decisions)
        if state["status"] in FINAL:
            journal.add(TaskEnded(f"The run on {target.alias} is over."))
            return _answer(target, state)
        decisions = _decisions(session, target, state["approvals"])


async def _attach(session: Session, target: Target, **request: Any) -> dict[str, Any]:
    """Copy entries until the run there is over or needs a person, and return its state then."""
    home, journal = session.home, session.journal
    place = slots.placement(home, session.run.id)
    request |= {"op": "attach", "after": place["copied"] if place else 0, **_job(journal.entries)}
    was_down = Record(session).state.down_since is not None
    async with aclosing(protocol.stream(session.home, target, **request)) as messages:
        async for message in messages:
            if was_down:
                journal.write(LinkChanged(f"Attached to {target.alias} again.", up=True))
                was_down = False
            if message.get("type") == "event":
                with journal.transaction():
                    journal.add(protocol.entry_from(message))
                    slots.change(home, session.run.id, copied=message["seq"])
            elif message.get("type") == "state":
                for entry in approvals.pending(session.home, session.run.id):
                    if entry.key not in [asked["id"] for asked in message["approvals"]]:  # answered there
                        approvals.withdraw(session.home, session.run.id, entry.key)
                if message["status"] in FINAL or (message["status"] == "waiting" and message["approvals"]):
                    return message
                session.checkpoint()
    raise LinkError(f"nightcrew on {target.alias} hung up in mid-job.")


def _decisions(session: Session, target: Target, waiting: list[dict[str, Any]]) -> dict[str, Any]:
    """Mirror what waits there in this queue, and return what has been answered. If nothing has, park."""
    decisions, parked = {}, None
    persona = grants.holder(target.profile or "default", session.spec)
    for asked in waiting:
        if grants.covers(session.home, persona, session.run.job_id, asked["tool"], asked["subject"]):
            decisions[asked["id"]] = {"approved": True, "by": "a grant on the controller"}
            continue
        details = {name: asked[name] for name in ("why", "summary", "subject")}
        details |= {"client_id": target.alias, "persona": persona}
        try:
            entry = gate.wait_for(session, asked["id"], asked["tool"], asked["args"], **details)
            decisions[asked["id"]] = {"approved": entry.state != "denied", "text": entry.result or entry.error}
            decisions[asked["id"]]["by"] = f"{entry.decided_by} on the controller"
        except Parked as waits:
            parked = parked or waits
    if parked and not decisions:
        raise Parked(str(parked.error), min(parked.wake_at or float("inf"), time.time() + LOOK_AGAIN))
    return decisions


def _answer(target: Target, state: dict[str, Any]) -> str:
    if state["status"] == "succeeded":
        return str(state["output"])
    if state["status"] == "cancelled":
        raise Outcome("cancelled", error=f"The job was cancelled on {target.alias}.")
    error = f"On {target.alias}: {state['error']}"
    raise RemoteError("remote_agent_failed", error, state["reason"] or "agent", state["output"])


async def stop(home: Home, target: Target, entries: Sequence[Entry]) -> None:
    await protocol.ask(home, target, op="cancel", **_job(entries))
