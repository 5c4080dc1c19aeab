"""An outside agent's requests for permission, put to the run's policy.

ACP has no way to give a reason for a refusal, or to take a question up again in a later process. But the gateway
carries every call from the model and every result back to it, and does both.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any

from nightcrew.acp.permissions import in_our_terms
from nightcrew.acp.record import facts
from nightcrew.agents.recipe import Recipe
from nightcrew.models.request import Reply, Request, ToolCall, ToolResult
from nightcrew.policy import approvals, gate
from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.policy.decision import subject_of
from nightcrew.runs.journal import Usage
from nightcrew.runs.outcome import Parked
from nightcrew.runs.session import Session
from nightcrew.text import one_line

NOT_RUN = "Not run: the task was paused here, to wait for a person."
_ASKED_AGAIN = {SHELL: (SHELL, "execute_code"), "write_file": WRITES}


@dataclass(frozen=True)
class _Permit:
    key: str
    name: str
    args: dict[str, Any]


def _new_id() -> str:
    return f"call_{os.urandom(12).hex()}"


class Permits:
    def __init__(self, session: Session, recipe: Recipe) -> None:
        self._session, self._journal, self._recipe = session, session.journal, recipe
        self._open: dict[str, ToolCall] = {}  # the model's calls that have no result yet, by id
        # By the same id. It starts with those that were under way when a worker was killed.
        saved = {event.data["id"]: event.data["permit"] for event in self._journal.events if "permit" in event.data}
        self._granted = {call_id: _Permit(**permit) for call_id, permit in saved.items() if permit}
        self._seen: set[str] = set()

    def told(self, request: Request) -> Request:
        """Audit the calls whose results have come, and put in why the others were not run."""
        events = self._journal.events
        reasons = {call_id: why for event in events for call_id, why in event.data.get("not_run", {}).items()}
        messages = list(request.messages)
        for at, message in enumerate(messages):
            if isinstance(message, ToolResult):
                self._seen.add(message.call.id)
                self._open.pop(message.call.id, None)
                self._conclude(message.call.id, "executed", message.text)
                messages[at] = replace(message, text=reasons.get(message.call.id, message.text))
        return replace(request, messages=messages)

    def heard(self, reply: Reply) -> Reply:
        """Calls are told apart by their ids, which some local models use again."""
        calls = []
        for call in reply.calls:
            calls.append(replace(call, id=_new_id()) if call.id in self._seen else call)
            self._seen.add(calls[-1].id)
            self._open[calls[-1].id] = calls[-1]
        return replace(reply, calls=calls)

    def held_back(self, request: Request) -> Reply | None:
        """The call that the run was parked at, as the model's next reply: what a person approves is what runs."""
        held = facts(self._journal.turn()).get("held")
        if not held or all(tool.name != held["name"] for tool in request.tools):
            return None
        call = ToolCall(_new_id(), held["name"], held["args"])
        self._journal.note("The call that waited is made again.", facts={"held": None})
        return Reply("", [call], Usage(cost=0))

    def recognise(self, reported: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
        call = self._recipe.asked_about(reported, self._open)
        return self._recipe.in_our_terms(call)[:2] if call else None

    async def allows(self, request: dict[str, Any]) -> bool:
        """Raises Parked or Failed."""
        if call := self._recipe.asked_about(request, self._open):
            return await self._allows(call, *self._recipe.in_our_terms(call))
        for name, args in in_our_terms(request):
            if not await self._allows(None, name, args, changes=name != "read_file"):
                return False
        return True

    async def _allows(self, call: ToolCall | None, name: str, args: dict[str, Any], changes: bool) -> bool:
        session, journal = self._session, self._journal
        subject = subject_of(session, name, args)
        if self._asks_again(call, name):
            return True
        call_id = call.id if call and call.id else _new_id()
        key = self._key_for(name, args)
        try:
            await gate.check(session, key, name, args, changes=changes)
        except gate.DeniedError as error:
            journal.note(f"{name}({one_line(subject)}): {error}", not_run={call_id: str(error)}, spent=key)
            return False
        except Parked:
            held = {"name": call.name, "args": call.args} if call and call_id in self._open else None
            not_run = dict.fromkeys(self._open.keys() - self._granted.keys(), NOT_RUN)
            journal.note(f"{name}({one_line(subject)}) waits for a person.", facts={"held": held}, not_run=not_run)
            raise
        if session.resumed and approvals.of_call(session.home, session.run.id, key):
            journal.note(f"{name}({one_line(subject)}) is approved.", spent=key)  # first, so that a crash uses it up
        self._granted[call_id] = _Permit(key, name, args)
        journal.add("intent", key=key, id=call_id, permit=asdict(self._granted[call_id]))
        journal.commit()
        return True

    def _key_for(self, name: str, args: dict[str, Any]) -> str:
        """The same for a call that the model repeats, until the approval under that key has been used."""
        digest = hashlib.sha256(json.dumps([name, args], sort_keys=True).encode()).hexdigest()[:16]
        taken = {permit.key for permit in self._granted.values()}
        spent = {event.data.get("spent") for event in self._journal.events}
        return next(key for number in count() if (key := f"{digest}.{number}") not in taken | spent)

    def _asks_again(self, call: ToolCall | None, name: str) -> bool:
        """An agent may have questions of its own about a call that is permitted and under way."""
        if call:
            return call.id in self._granted
        return any(permit.name in _ASKED_AGAIN.get(name, ()) for permit in self._granted.values())

    def close(self) -> None:
        """Audit the calls that were cut off."""
        for call_id in list(self._granted):
            self._conclude(call_id, "unknown", "Its result was not seen.")

    def _conclude(self, call_id: str, outcome: str, text: str) -> None:
        if permit := self._granted.pop(call_id, None):
            text = self._session.home.env.mask(text)
            with self._journal.transaction():
                gate.record(self._session, permit.key, permit.name, permit.args, outcome, text)
                self._journal.add("intent", key=permit.key, id=call_id, permit=None)
