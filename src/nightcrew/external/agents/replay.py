"""Permits for an agent whose model calls pass through our proxy.

The proxy carries every call from the model and every result back to it. So it can tell the model why a call was
refused, and it can replay a call in a later process, which lets the run park while a person decides.
"""

import asyncio
import hashlib
import json
import os
from dataclasses import replace
from itertools import count
from typing import Any

from nightcrew.external.acp.permits import Ask, Permits
from nightcrew.external.agents.recipe import recipe
from nightcrew.models.request import Reply, Request, ToolCall, ToolOutput
from nightcrew.policy import approvals, gate
from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.runs.entries import CallDecided, CallHeld, CallPermitted, CallReplayed, PermitClosed, Usage, every, last
from nightcrew.runs.outcome import Parked
from nightcrew.runs.session import Session

NOT_RUN = "Not run: the task was paused here, to wait for a person."
_ASKED_AGAIN = {SHELL: (SHELL, "execute_code"), "write_file": WRITES}


def _new_id() -> str:
    return f"call_{os.urandom(12).hex()}"


class ReplayingPermits(Permits):
    proxied = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._journal, self._recipe = session.journal, recipe(session.spec.agent)
        self.stop: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()  # why the agent must stop
        self._open: dict[str, ToolCall] = {}  # the model's calls that have no result yet, by id
        self._seen: set[str] = set()
        self._granted: dict[str, CallPermitted] = {}  # it starts with those that a killed worker left under way
        for entry in self._journal.entries:
            if isinstance(entry, CallPermitted):
                self._granted[entry.call_id] = entry
            elif isinstance(entry, PermitClosed):
                self._granted.pop(entry.call_id, None)

    def end(self, why: Exception) -> None:
        if not self.stop.done():
            self.stop.set_result(why)

    async def allows(self, request: dict[str, Any], key: str) -> bool:
        try:
            return not self.stop.done() and await super().allows(request, key)
        except Exception as error:
            self.end(error)
            return False

    def asks(self, request: dict[str, Any], key: str) -> list[Ask]:
        """An agent may have further questions of its own about a call that is permitted and under way."""
        if call := self._recipe.asked_about(request, self._open):
            name, args, changes = self._recipe.in_our_terms(call)
            asks = [] if call.id in self._granted else [Ask(key, call.id or _new_id(), name, args, changes)]
        else:
            under_way = {permit.name for permit in self._granted.values()}
            asks = [replace(ask, call_id=_new_id()) for ask in super().asks(request, key)]
            asks = [ask for ask in asks if under_way.isdisjoint(_ASKED_AGAIN.get(ask.name, ()))]
        return [replace(ask, key=self._key_for(ask)) for ask in asks]

    def _key_for(self, ask: Ask) -> str:
        """The same for a call that the model repeats, until the approval under that key has been used."""
        digest = hashlib.sha256(json.dumps([ask.name, ask.args], sort_keys=True).encode()).hexdigest()[:16]
        used = {entry.key for entry in every(CallDecided, self._journal.entries)}
        used |= {permit.key for permit in self._granted.values()}
        return next(key for number in count() if (key := f"{digest}.{number}") not in used)

    async def check(self, ask: Ask) -> None:
        await super().check(ask)
        session = self.session
        if session.resumed and approvals.of_call(session.home, session.run.id, ask.key):
            self._journal.add(CallDecided(f"{self.in_words(ask)} is approved.", ask.key, ask.call_id))
        self._granted[ask.call_id] = CallPermitted(ask.key, ask.call_id, ask.name, ask.args)
        self._journal.write(self._granted[ask.call_id])

    async def wait(self, ask: Ask, parked: Parked) -> None:
        held = CallHeld(f"{self.in_words(ask)} waits for a person.", sorted(self._open.keys() - self._granted.keys()))
        if call := self._open.get(ask.call_id):
            held.name, held.args = call.name, call.args
        self._journal.write(held)
        raise parked

    def recognise(self, reported: dict[str, Any]) -> tuple[str, Any]:
        """An agent's own report may cut a call short, or leave its arguments out."""
        call = self._recipe.asked_about(reported, self._open)
        return self._recipe.in_our_terms(call)[:2] if call else super().recognise(reported)

    def told(self, request: Request) -> Request:
        """Audit the calls whose results have come, and put in why the others were not run."""
        reasons: dict[str, str] = {}
        for entry in self._journal.entries:
            match entry:
                case CallHeld():
                    reasons |= dict.fromkeys(entry.not_run, NOT_RUN)
                case CallDecided(refusal=str(refusal)):
                    reasons[entry.call_id] = refusal
        messages = list(request.messages)
        for at, message in enumerate(messages):
            if isinstance(message, ToolOutput):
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
        held = last(CallHeld, self._journal.turn())
        if not held or last(CallReplayed, self._journal.entries[held.seq :]):
            return None
        if not held.name or all(tool.name != held.name for tool in request.tools):
            return None
        self._journal.write(CallReplayed("The call that waited is made again."))
        return Reply("", [ToolCall(_new_id(), held.name, held.args)], Usage(cost=0))

    def close(self) -> None:
        """Audit the calls that were cut off."""
        for call_id in list(self._granted):
            self._conclude(call_id, "unknown", "Its result was not seen.")

    def _conclude(self, call_id: str, outcome: str, text: str) -> None:
        if permit := self._granted.pop(call_id, None):
            with self._journal.transaction():
                gate.record(
                    self.session, permit.key, permit.name, permit.args, outcome, self.session.home.env.mask(text)
                )
                self._journal.add(PermitClosed(call_id))
