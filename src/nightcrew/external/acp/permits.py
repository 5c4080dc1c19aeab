"""An outside agent's requests for permission, put to the run's policy and its approvals."""

import asyncio
from dataclasses import dataclass
from typing import Any

from nightcrew.policy import approvals, gate
from nightcrew.policy.decision import subject_of
from nightcrew.runs import lifecycle
from nightcrew.runs.entries import CallDecided
from nightcrew.runs.outcome import Parked
from nightcrew.runs.session import Session
from nightcrew.text import one_line

POLL = 0.2


@dataclass(frozen=True)
class Ask:
    """One thing that an agent wants to do, under the name and arguments that rules are written for."""

    key: str  # of its approval
    call_id: str
    name: str
    args: dict[str, Any]
    changes: bool


class Permits:
    """ACP cannot take a question up again in a later process, so the agent stays up while a person decides."""

    proxied = False  # its model calls pass through us, and are audited and counted there

    def __init__(self, session: Session) -> None:
        self.session = session

    async def allows(self, request: dict[str, Any], key: str) -> bool:
        """`key` is that of the call in the journal. Raises Failed when an approval expires."""
        for ask in self.asks(request, key):
            try:
                await self.check(ask)
            except gate.DeniedError as error:
                self.session.journal.write(
                    CallDecided(f"{self.in_words(ask)}: {error}", ask.key, ask.call_id, str(error))
                )
                return False
        return True

    def asks(self, request: dict[str, Any], key: str) -> list[Ask]:
        """What cannot be read as a known tool gets a name that matches no rule for one."""
        kind, raw = request.get("kind", "other"), request.get("rawInput")
        args = raw if isinstance(raw, dict) else {}
        places = (*request.get("content", []), *request.get("locations", []))
        if kind == "execute" and isinstance(args.get("command"), str):
            calls = [("shell_exec", {"command": args["command"]} | args)]
        elif kind in ("edit", "read") and (paths := dict.fromkeys(part["path"] for part in places if "path" in part)):
            calls = [("write_file" if kind == "edit" else "read_file", {"path": path, "input": raw}) for path in paths]
        else:
            calls = [(f"agent_{kind}", {"title": request.get("title"), "input": raw})]
        return [Ask(key, request["toolCallId"], name, args, name != "read_file") for name, args in calls]

    async def check(self, ask: Ask) -> None:
        while True:
            try:
                return await gate.check(self.session, ask.key, ask.name, ask.args, changes=ask.changes)
            except Parked as parked:
                await self.wait(ask, parked)

    async def wait(self, ask: Ask, parked: Parked) -> None:
        home, run = self.session.home, self.session.run
        self.session.journal.note(str(parked.error))
        while (entry := approvals.of_call(home, run.id, ask.key)) and entry.state == "pending":
            if approvals.is_overdue(home, entry):
                break
            await asyncio.sleep(POLL)
        lifecycle.change(home, run.id, wake_at=None)  # the answer's wake-up is spent

    def recognise(self, reported: dict[str, Any]) -> tuple[str, Any]:
        """The name and the arguments of a call that the agent reports."""
        return reported.get("kind", "other"), reported.get("rawInput") or {"title": reported.get("title")}

    def in_words(self, ask: Ask) -> str:
        return f"{ask.name}({one_line(subject_of(self.session, ask.name, ask.args))})"
