"""The controller's end of the protocol between two nightcrews, which docs/remote.md describes."""

import json
from collections.abc import AsyncGenerator
from typing import Any

from nightcrew.external.ssh import link
from nightcrew.external.ssh.errors import RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.home import Home
from nightcrew.runs import entries
from nightcrew.runs.entries import Charge, Entry, ModelReply, Note, ToolResult

VERSION = 1


def event_from(entry: Entry) -> dict[str, Any] | None:
    """An entry as the controller gets it, if it does. The wire has fewer kinds and fields than the journal."""
    match entry:
        case ModelReply():
            kind, names = "model", ["text", "calls", "usage"]
        case ToolResult():
            kind, names = "result", ["key", "name", "text", "error"]
        case Note():
            kind, names = "note", ["text", "usage"]
        case _:
            return None
    data = {name: value for name, value in entries.dump(entry, whole=True).items() if name in names}
    return {"type": "event", "seq": entry.seq, "kind": kind, "data": data}


def entry_from(event: dict[str, Any]) -> Entry:
    kind = Charge.kind if event["kind"] == "note" and event["data"].get("usage") else event["kind"]
    return entries.load(kind, event["data"])


def _request(target: Target, fields: dict[str, Any]) -> tuple[str, bytes]:
    script = f"exec {link.path(target.host.nightcrew_binary)} remote serve"
    if fields["op"] != "cancel":  # which must work though the workspace has gone
        script = link.in_workspace(target, script)
    return script, json.dumps({"version": VERSION, **fields}).encode() + b"\n"


async def stream(home: Home, target: Target, **fields: Any) -> AsyncGenerator[dict[str, Any]]:
    """The answers to one request. Raises RemoteError."""
    async with link.connect(home, target, *_request(target, fields)) as child:
        async for message in link.messages(target, child):
            if isinstance(message, dict):
                if message.get("type") == "error":
                    raise RemoteError(message["code"], f"nightcrew on {target.alias}: {message['message']}")
                yield message
        await link.require_success(target, child)


async def ask(home: Home, target: Target, **fields: Any) -> None:
    """A request that is only done or refused."""
    async with link.promptly(target):
        kinds = [message.get("type") async for message in stream(home, target, **fields)]
    if "done" not in kinds:
        raise RemoteError("protocol_error", f"`{target.host.nightcrew_binary}` on {target.alias} gave no answer.")
