"""The daemon's link to a peerbus network, through peerbus's generic MCP adapter."""

import asyncio
import json
import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import select

from nightcrew.agent.mcp.connection import Connection, DeadServerError
from nightcrew.bus import mailboxes
from nightcrew.bus.mailboxes import MAILBOX_LIMIT, NETWORK, Message
from nightcrew.home import Home
from nightcrew.runs.tools import ToolError

# The adapter acknowledges a message once it is in its memory, so that memory is emptied often.
POLL = 0.5
PEERS_EVERY = 15.0
RETRY_AFTER = 5.0
SENDS_PER_POLL = 50
log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, home: Home) -> None:
        self._home, self._settings, self._name = home, home.config.bus, mailboxes.own_name(home)
        self._adapter = Connection(home, str(self._settings.mcp_server), {"PEERBUS_NAME": self._name})
        self._stopping = False
        self._retry_at: dict[str, float] = {}
        self._last_fault: dict[str, str] = {}  # so that a lasting one is logged once

    async def serve(self) -> None:
        """Carry messages both ways, until the settings change. Raises DeadServerError if the adapter goes."""
        async with self._adapter:
            listing, carrying = asyncio.create_task(self._list_peers()), asyncio.create_task(self._carry())
            try:
                await asyncio.shield(carrying)  # to cancel a drain in flight would lose what it took
            finally:
                self._stopping = True
                listing.cancel()
                await asyncio.gather(listing, carrying, return_exceptions=True)

    async def _carry(self) -> None:
        while not self._stopping and self._home.config.bus == self._settings:
            await self._collect()
            for name in self._with_mail():
                await self._forward(name)
            await asyncio.sleep(POLL)
        await self._collect()

    async def _collect(self) -> None:
        home = self._home
        if mailboxes.unread(home, self._name) >= MAILBOX_LIMIT:
            return
        if arrived := (await self._call("bus.drain") or {}).get("messages"):
            with home.db.write():
                self._remember(message["from"] for message in arrived)
                for message in arrived:
                    body = message.get("body", "")
                    hops = body.pop("hops") if isinstance(body, dict) and type(body.get("hops")) is int else 0
                    hops = max(0, min(hops, home.config.limits.bus_hops))
                    mailboxes.put(home, self._name, message["from"], body, hops, message.get("id"))

    def _with_mail(self) -> list[str]:
        abroad = {NETWORK, *(name for name, bridged in mailboxes.known(self._home).items() if bridged)}
        names = self._home.db.values(select(mailboxes.messages.c.mailbox).distinct())
        return [name for name in names if name in abroad and self._retry_at.get(name, 0) <= time.monotonic()]

    async def _forward(self, name: str) -> None:
        for message in mailboxes.waiting(self._home, name, limit=SENDS_PER_POLL):
            if await self._send(message) is None:
                self._retry_at[name] = time.monotonic() + RETRY_AFTER
                return
            mailboxes.remove(self._home, message)

    async def _send(self, message: Message) -> Any:
        body = message.body | ({"hops": message.hops} if message.hops else {})
        if message.mailbox == NETWORK:
            return await self._call("bus.broadcast", body=body)
        return await self._call("bus.send", to=message.mailbox, body=body)

    async def _list_peers(self) -> None:
        """Apart from the rest, because the adapter may take five seconds over it."""
        with suppress(DeadServerError):
            while True:
                self._remember((await self._call("bus.peers") or {}).get("peers") or [])
                await asyncio.sleep(PEERS_EVERY)

    def _remember(self, names: Iterable[str]) -> None:
        db, table = self._home.db, mailboxes.mailboxes
        with db.write():
            if new := set(names) - {NETWORK, self._name, *db.values(select(table.c.name))}:
                db.execute(table.insert(), [{"name": name, "bridged": True} for name in new])

    async def _call(self, tool: str, **arguments: Any) -> Any:
        """The result, or None after a fault that the adapter outlives."""
        try:
            return json.loads(str(await self._adapter.call(tool, arguments)))
        except DeadServerError:
            raise
        except ToolError as error:
            if self._last_fault.get(tool) != str(error):
                self._last_fault[tool] = str(error)
                log.warning("The peerbus adapter failed %s, which will be tried again: %s", tool, error)
            return None
