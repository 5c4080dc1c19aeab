"""The worker's end of the protocol between two nightcrews: one request, answered from the database.

The run itself is detached, so nothing here has to stay alive, and any request can be made again.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nightcrew.config.fields import parse
from nightcrew.errors import NightcrewError, NotFoundError, UsageError
from nightcrew.external.ssh import slots
from nightcrew.external.ssh.protocol import VERSION, event_from
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import approvals
from nightcrew.runs import journal, lifecycle, records
from nightcrew.runs.entries import UserMessage, every
from nightcrew.runs.origins import Peer
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec

POLL = 0.1
HEARTBEAT = 2.0  # a write is what shows this process that its controller has gone
CANCEL_PATIENCE = 20.0
Message = dict[str, Any]
_ASKED = ("id", "tool", "args", "why", "summary", "subject")


def answer(home: Home, line: bytes) -> Iterator[Message]:
    try:
        request = json.loads(line)
        if request["version"] != VERSION:
            raise ValueError(f"it speaks version {VERSION}, not {request['version']}. Upgrade the older of the two")
        operation = {"check": _check, "attach": _attach, "cancel": _cancel}[request["op"]]
    except (ValueError, KeyError, TypeError) as error:
        yield {"type": "error", "code": "protocol_error", "message": f"The request cannot be read: {error}."}
        return
    try:
        yield from operation(home, request)
        yield {"type": "done"}
    except NightcrewError as error:
        code = "remote_refused" if isinstance(error, UsageError) else "remote_agent_failed"
        yield {"type": "error", "code": code, "message": str(error)}


def _admitted(home: Home, request: Message) -> RunSpec:
    asked = {"cwd": str(Path.cwd()), "origin": Peer(turn=request.get("turn", 0)), "hops": request.get("depth", 1)}
    spec = parse(RunSpec, {"prompt": "-", **request["spec"], **asked})
    catalog.require_a_model(home, lifecycle.admit(home, spec))
    return spec


def _check(home: Home, request: Message) -> Iterator[Message]:
    _admitted(home, request)
    yield from ()


def _run(home: Home, key: str) -> Run | None:
    return records.get_or_none(home, lifecycle.id_for(key))


def _cancelled_key(request: Message) -> str:
    return f"{request['key']} {request['turn']} cancelled"


def _has_had(home: Home, run: Run, turn: int) -> bool:
    messages = [*lifecycle.waiting_messages(home, run.id), *every(UserMessage, journal.read(home, run.id))]
    return run.spec.origin == Peer(turn=turn) or any(message.turn == turn for message in messages)


def _attach(home: Home, request: Message) -> Iterator[Message]:
    key, turn = request["key"], request["turn"]
    spec = None if _run(home, key) else _admitted(home, request)
    with home.db.write():
        if run := _run(home, _cancelled_key(request)):
            pass
        elif run := _run(home, key):
            if not _has_had(home, run, turn):
                lifecycle.reply(home, run.id, UserMessage(request["reply"], turn=turn), background=True)
        elif spec is None or request["after"]:
            raise NotFoundError("The run is no longer in its database. Start a new job.")
        else:
            run = lifecycle.submit(home, spec, key)
    _decide(home, run, request.get("decisions", {}))
    yield from _follow(home, run.id, request["after"])


def _decide(home: Home, run: Run, decisions: dict[str, Message]) -> None:
    with home.db.write():
        for approval in approvals.pending(home, run.id):
            match decisions.get(approval.id):
                case {"approved": True, "text": text, "by": by} if approval.is_question:
                    approvals.answer(home, approval.id, text, by=by)
                case {"approved": True, "by": by}:
                    approvals.approve(home, approval.id, by=by)
                case {"approved": False, "text": text, "by": by}:
                    approvals.deny(home, approval.id, text, by=by)


def _follow(home: Home, run_id: str, after: int) -> Iterator[Message]:
    told, told_at = None, 0.0
    while True:
        run = _tended(home, run_id)  # before its events, so that none comes after its end
        for entry in journal.read(home, run_id, after):
            after = entry.seq
            if event := event_from(entry):
                yield event
        state = {"type": "state", **{name: getattr(run, name) for name in ("status", "reason", "error", "output")}}
        asked = approvals.pending(home, run_id)
        state["approvals"] = [{name: getattr(approval, name) for name in _ASKED} for approval in asked]
        if state != told or time.monotonic() > told_at + HEARTBEAT:
            yield state
            told, told_at = state, time.monotonic()
        if run.finished:
            return
        time.sleep(POLL)


def _tended(home: Home, run_id: str) -> Run:
    lifecycle.reap(home)
    slots.revive(home, records.get(home, run_id))
    return records.get(home, run_id)


def _cancel(home: Home, request: Message) -> Iterator[Message]:
    """A cancel can overtake the request that starts the run, so it leaves a row for that to find."""
    lifecycle.reap(home)
    with home.db.write():
        if (run := _run(home, request["key"])) is None or not _has_had(home, run, request["turn"]):
            spec = RunSpec(prompt="(a remote task that was cancelled before it arrived)")
            run = lifecycle.record(home, spec, _cancelled_key(request), Outcome("cancelled"))
        elif not run.finished:
            lifecycle.cancel(home, run.id)
    deadline = time.monotonic() + CANCEL_PATIENCE
    while not _tended(home, run.id).finished:
        if time.monotonic() > deadline:
            raise NightcrewError(f"Run {run.id} was told to end, and has not yet.")
        time.sleep(POLL)
    yield from ()
