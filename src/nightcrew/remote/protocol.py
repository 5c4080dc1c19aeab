"""The controller's end of the protocol between two nightcrews, which docs/remote.md describes."""

import json
from collections.abc import AsyncGenerator
from typing import Any

from nightcrew.home import Home
from nightcrew.remote import ssh
from nightcrew.remote.faults import RemoteError
from nightcrew.remote.hosts import Target

VERSION = 1
NOTE = "remote"  # in the spec of a run that another machine asked for


def _request(target: Target, fields: dict[str, Any]) -> tuple[str, bytes]:
    script = f"exec {ssh.path(target.host.nightcrew_binary)} remote serve"
    if fields["op"] != "cancel":  # which must work though the workspace has gone
        script = ssh.in_workspace(target, script)
    return script, json.dumps({"version": VERSION, **fields}).encode() + b"\n"


async def stream(home: Home, target: Target, **fields: Any) -> AsyncGenerator[dict[str, Any]]:
    """The answers to one request. Raises RemoteError."""
    async with ssh.connect(home, target, *_request(target, fields)) as child:
        async for message in ssh.messages(target, child):
            if isinstance(message, dict):
                if message.get("type") == "error":
                    raise RemoteError(message["code"], f"nightcrew on {target.alias}: {message['message']}")
                yield message
        await ssh.require_success(target, child)


async def ask(home: Home, target: Target, **fields: Any) -> None:
    """A request that is only done or refused."""
    async with ssh.promptly(target):
        kinds = [message.get("type") async for message in stream(home, target, **fields)]
    if "done" not in kinds:
        raise RemoteError("protocol_error", f"`{target.host.nightcrew_binary}` on {target.alias} gave no answer.")
