"""Showing that a turn is at work, and on what: the typing sign, and one message that is edited and then deleted."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NoReturn

from sqlalchemy import select

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.service import Service
from nightcrew.delivery.channels import Message, RetryError, open_channel
from nightcrew.delivery.outbox import on_channel
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import journal
from nightcrew.runs.entries import ModelReply, ToolResult, TurnEnd
from nightcrew.runs.follow import Follower
from nightcrew.runs.tables import runs
from nightcrew.runs.tools import first_argument
from nightcrew.text import code
from nightcrew.wakeup import sleep_until

LOOK_EVERY, FIRST_AFTER, SHOW_EVERY = 0.5, 1.5, 4.0  # a Telegram group takes 20 messages a minute
log = logging.getLogger(__name__)


class Turn:
    def __init__(self, home: Home, run_id: str, route: str) -> None:
        ended = journal.read_last(home, run_id, TurnEnd)
        self._follower = Follower(home, run_id, ended.seq if ended else 0, subagents=True)
        self._calls: dict[tuple[str, str], str] = {}
        self.route, self.shown = Route.of(route), ""
        self.show_at, self.type_at = time.monotonic() + FIRST_AFTER, 0.0

    def doing(self) -> str:
        for run_id, entry in self._follower.read():
            if isinstance(entry, ModelReply):
                for call in entry.calls:
                    self._calls[run_id, call.key] = f"{code(call.name)} {code(first_argument(call.args))}"
            elif isinstance(entry, ToolResult):
                self._calls.pop((run_id, entry.key), None)
            elif isinstance(entry, TurnEnd):
                self._calls = {key: call for key, call in self._calls.items() if key[0] != run_id}
        return f"Working: {[*self._calls.values()][-1]}" if self._calls else "Working…"


async def show(service: Service, inbox: Inbox) -> NoReturn:
    """The messages' receipts are stored, so those that a crash leaves behind are deleted too."""
    home, turns = inbox.home, dict[str, Turn]()
    busy = select(runs.c.id, runs.c.reply_to).where(
        runs.c.status.in_(("queued", "running")), on_channel(runs.c.reply_to, inbox.channel)
    )
    with home.wakeup.listening() as woken:
        while True:
            now = {f"{row['id']} {row['reply_to']}": row for row in home.db.rows(busy)}
            turns = {key: turns.get(key) or Turn(home, *row.values()) for key, row in now.items()}
            receipts: dict[str, str] = inbox.recall("progress") or {}
            try:
                for key in receipts.keys() - turns.keys():
                    await _delete(service, receipts.pop(key))
                    inbox.remember("progress", receipts)
                for key, turn in turns.items():
                    if receipt := await _update(service, turn, receipts.get(key)):
                        inbox.remember("progress", receipts := receipts | {key: receipt})
            except RetryError as error:
                await asyncio.sleep(error.wait or SHOW_EVERY)
            await asyncio.sleep(LOOK_EVERY)
            if not turns:
                await sleep_until(None, woken)


async def _delete(service: Service, receipt: str) -> None:
    try:
        await service.delete(receipt)
    except RetryError:
        raise
    except NightcrewError as error:
        log.info("A progress message on %s could not be deleted: %s", service.channel, error)


async def _update(service: Service, turn: Turn, receipt: str | None) -> str | None:
    """Returns the receipt of a new message."""
    now = time.monotonic()
    if now >= turn.type_at:
        turn.type_at = now + SHOW_EVERY
        with suppress(NightcrewError):
            await service.typing(turn.route)
    if now < turn.show_at or (text := turn.doing()) == turn.shown:
        return None
    turn.show_at, turn.shown = now + SHOW_EVERY, text
    try:
        channel = open_channel(service.home, turn.route)
        part = channel.split(Message("progress", "nightcrew", text, time.time()))[0]
        if receipt is None:
            return await channel.send(part | (service.silently or {}), again=False)
        if edit := getattr(channel, "edit", None):
            await edit(receipt, part)
    except RetryError:
        turn.shown = ""
        raise
    except NightcrewError as error:  # it may have arrived, and one that cannot be deleted is enough
        log.info("Progress cannot be shown on %s: %s", service.channel, error)
        turn.show_at = float("inf")
    return None
