"""A job on another nightcrew, whose journal is copied into this one's."""

from contextlib import aclosing
from typing import Any

from nightcrew.acp.record import Record, facts
from nightcrew.remote import protocol
from nightcrew.remote.faults import LinkError, RemoteError
from nightcrew.remote.hosts import Target
from nightcrew.runs.journal import Usage
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.outcome import FINAL, Outcome
from nightcrew.runs.session import Session

_OPTIONS = {"backend", "model", "agent", "memory", "tools", "allow", "max_iterations", "max_cost", "check", "quiet"}


def _job(session: Session) -> dict[str, Any]:
    """Which run there, and which of its turns."""
    events = session.journal.events
    return {"key": facts(events)["key"], "turn": sum(event.kind == "end" for event in events)}


async def work(session: Session, target: Target) -> str:
    journal, record, spec = session.journal, Record(session), session.spec
    options: dict[str, Any] = {"model": target.host.model, "tools": target.host.toolsets or None}
    options |= spec.model_dump(include=_OPTIONS, exclude_defaults=True)
    options |= {"prompt": record.message(), "persona": target.profile, "timeout": spec.timeout}
    if not record.in_flight:
        far_id = id_for(_job(session)["key"])
        record.sending(f"nightcrew on {target.alias} has the task, as its run {far_id}.", session_id=far_id)
    after = next((event.data["far_seq"] for event in reversed(journal.events) if "far_seq" in event.data), 0)
    depth = spec.notes.get(protocol.NOTE, {}).get("depth", 0) + 1
    request = {"op": "attach", **_job(session), "spec": options, "after": after, "depth": depth}
    async with aclosing(protocol.stream(session.home, target, **request)) as messages:
        async for message in messages:
            if message.get("type") == "event":
                usage = message["data"].pop("usage", None)
                journal.add(message["kind"], usage and Usage(**usage), far_seq=message["seq"], **message["data"])
                journal.commit()
            elif message.get("type") == "state":
                if message["status"] in FINAL:
                    journal.add("note", text=f"The run on {target.alias} is over.", facts={"over": True})
                    return _answer(target, message)
                if facts(journal.turn()).get("down_since"):
                    journal.note(f"Attached to {target.alias} again.", facts={"down_since": None})
                session.checkpoint()
    raise LinkError(f"nightcrew on {target.alias} hung up in mid-job.")


def _answer(target: Target, state: dict[str, Any]) -> str:
    if state["status"] == "succeeded":
        return str(state["output"])
    if state["status"] == "cancelled":
        raise Outcome("cancelled", error=f"The job was cancelled on {target.alias}.")
    error = f"On {target.alias}: {state['error']}"
    raise RemoteError("remote_agent_failed", error, state["reason"] or "agent", state["output"])


async def stop(session: Session, target: Target) -> None:
    await protocol.ask(session.home, target, op="cancel", **_job(session))
