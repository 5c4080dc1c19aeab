"""An agent's requests for permission, put to the policy and to the approvals queue."""

import asyncio
import time
from typing import Any

from nightcrew.delivery.courier import FOREGROUND_PATIENCE, Courier
from nightcrew.delivery.outbox import outbox
from nightcrew.policy import approvals, gate
from nightcrew.runs import lifecycle, owners
from nightcrew.runs.outcome import Parked
from nightcrew.runs.session import Session

POLL = 0.2


async def allows(session: Session, key: str, call: dict[str, Any]) -> bool:
    try:
        for name, args in in_our_terms(call):
            await _check(session, key, name, args)
    except gate.DeniedError as error:
        session.journal.note(f"{call.get('title')}: {error}")
        return False
    return True


def once(allowed: bool, options: list[dict[str, Any]]) -> dict[str, Any]:
    """Only ever for this once: what holds for longer is for our policy to remember, not the agent."""
    wanted = "allow_once" if allowed else "reject_once"
    chosen = next((option["optionId"] for option in options if option["kind"] == wanted), None)
    return {"outcome": {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}}


def in_our_terms(call: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """So that a persona's rules hold for any agent. What cannot be read as a known tool matches none of them."""
    kind, raw = call.get("kind", "other"), call.get("rawInput")
    args = raw if isinstance(raw, dict) else {}
    paths = dict.fromkeys(
        part["path"] for part in (*call.get("content", []), *call.get("locations", [])) if "path" in part
    )
    if kind == "execute" and isinstance(args.get("command"), str):
        return [("shell_exec", {"command": args["command"]} | args)]
    if kind in ("edit", "read") and paths:
        return [("write_file" if kind == "edit" else "read_file", {"path": path, "input": raw}) for path in paths]
    return [(f"agent_{kind}", {"title": call.get("title"), "input": raw})]


async def _check(session: Session, key: str, name: str, args: dict[str, Any]) -> None:
    """The agent's process has to stay up for the answer, so the run cannot park."""
    home, run = session.home, session.run
    while True:
        try:
            return await gate.check(session, key, name, args, changes=name != "read_file")
        except Parked as parked:
            session.journal.note(str(parked.error))
        if not owners.daemon_runs(home):
            await Courier(home, outbox.c.run_id == run.root).flush(FOREGROUND_PATIENCE)
        while (entry := approvals.of_call(home, run.id, key)) and entry.state == "pending":
            if entry.expires_at <= time.time():
                break
            await asyncio.sleep(POLL)
        lifecycle.change(home, run.id, wake_at=None)  # the answer's wake-up is spent
