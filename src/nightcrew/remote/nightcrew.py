"""A job on another nightcrew, whose journal is copied into this one's."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from nightcrew.acp.record import Record, facts
from nightcrew.home import Home
from nightcrew.policy import approvals, gate, grants
from nightcrew.remote import protocol
from nightcrew.remote.faults import LinkError, RemoteError
from nightcrew.remote.hosts import Target
from nightcrew.runs.journal import Event, Usage
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.outcome import FINAL, Outcome, Parked
from nightcrew.runs.session import Session

LOOK_AGAIN = 300.0  # while a person is waited for, who may answer on the other machine
_OPTIONS = {"backend", "model", "agent", "memory", "tools", "allow", "max_iterations", "max_cost", "check", "quiet"}


def _job(events: Sequence[Event]) -> dict[str, Any]:
    """Which run there, and which of its turns."""
    return {"key": facts(events)["key"], "turn": sum(event.kind == "end" for event in events)}


async def work(session: Session, target: Target) -> str:
    journal, record, spec = session.journal, Record(session), session.spec
    options: dict[str, Any] = {"model": target.host.model, "tools": target.host.toolsets or None}
    options |= spec.model_dump(include=_OPTIONS, exclude_defaults=True)
    options |= {"prompt": record.message(from_start=True), "persona": target.profile, "timeout": spec.timeout}
    if not record.in_flight:
        far_id = id_for(_job(journal.events)["key"])
        record.sending(f"The task goes to {target.alias}, as its run {far_id}.", session_id=far_id)
    depth = spec.notes.get(protocol.NOTE, {}).get("depth", 0) + 1
    reply = record.message() if _job(journal.events)["turn"] else None
    decisions: dict[str, Any] = {}
    while True:
        state = await _attach(session, target, spec=options, reply=reply, depth=depth, decisions=decisions)
        if state["status"] in FINAL:
            journal.add("note", text=f"The run on {target.alias} is over.", facts={"over": True})
            return _answer(target, state)
        decisions = _decisions(session, target, state["approvals"])


async def _attach(session: Session, target: Target, **request: Any) -> dict[str, Any]:
    """Copy events until the run there is over or needs a person, and return its state then."""
    journal = session.journal
    after = next((event.data["far_seq"] for event in reversed(journal.events) if "far_seq" in event.data), 0)
    request |= {"op": "attach", "after": after, **_job(journal.events)}
    was_down = facts(journal.turn()).get("down_since")
    async with aclosing(protocol.stream(session.home, target, **request)) as messages:
        async for message in messages:
            if was_down:
                journal.note(f"Attached to {target.alias} again.", facts={"down_since": (was_down := None)})
            if message.get("type") == "event":
                usage = message["data"].pop("usage", None)
                journal.add(message["kind"], usage and Usage(**usage), far_seq=message["seq"], **message["data"])
                journal.commit()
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


async def stop(home: Home, target: Target, events: Sequence[Event]) -> None:
    await protocol.ask(home, target, op="cancel", **_job(events))
