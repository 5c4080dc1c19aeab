"""Asking Telegram for updates. Each is acted on once, by one daemon, however often it is fetched."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import httpx2
from sqlalchemy import select

from nightcrew.chats.telegram import updates
from nightcrew.chats.telegram.tables import bots
from nightcrew.chats.telegram.updates import Sender
from nightcrew.delivery.channels.http import json_of, post, refusal
from nightcrew.delivery.channels.telegram import bot_url
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, StoreError, UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners

LONG_POLL = 25
LONGEST_PAUSE = 60.0
# Telegram keeps an update for a day. After a quiet week it counts afresh, from a number that may be lower.
OFFSET_LIFE = 2 * 86400
log = logging.getLogger(__name__)


class Poller:
    def __init__(self, home: Home, channel: str) -> None:
        self._home, self._channel = home, channel
        self._url = bot_url(home, Route("notify", channel))
        self._id = self._url.rpartition("/bot")[2].partition(":")[0]  # the public half of its token
        self._row = bots.c.id == self._id

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not (self._take_turn() and await self._poll()):
                    await asyncio.sleep(0.5)
                failures = 0
            except NightcrewError as error:
                if not failures:
                    log.warning("Cannot hear the channel %s: %s", self._channel, error)
                await asyncio.sleep(getattr(error, "wait", None) or min(2.0 ** min(failures, 10), LONGEST_PAUSE))
                failures += 1

    def _take_turn(self) -> bool:
        home, me = self._home, owners.me(self._home)
        with home.db.write():
            row = home.db.row(select(bots).where(self._row))
            if row is None:
                home.db.execute(bots.insert().values(id=self._id, owner=me))
            elif row["owner"] != me:
                if row["owner"] and owners.is_alive(home, row["owner"]):
                    return False
                home.db.execute(bots.update().where(self._row).values(owner=me))
        return True

    async def _poll(self) -> bool:
        last = self._last_update()
        wanted = {"timeout": LONG_POLL, "allowed_updates": ["message", "callback_query"]}
        found = await self._call("getUpdates", **wanted, **({} if last is None else {"offset": last + 1}))
        for update in found:
            shown, settled = self._handle(update)
            if query := update.get("callback_query"):
                with suppress(NightcrewError):  # only looks: the decision is committed
                    await self._call("answerCallbackQuery", callback_query_id=query["id"], text=shown[:200])
                    if settled and (message := query.get("message")):
                        where = {"chat_id": message["chat"]["id"], "message_id": message["message_id"]}
                        await self._call("editMessageReplyMarkup", **where, reply_markup={"inline_keyboard": []})
        return bool(found)

    def _handle(self, update: dict[str, Any]) -> tuple[str, bool]:
        """For a press: what to show, and whether it settled something."""
        home, query, message = self._home, update.get("callback_query"), update.get("message")
        user = str((query or message or {}).get("from", {}).get("id"))
        sender = Sender(self._channel, user, lifecycle.id_for(f"telegram {self._id} {update['update_id']}"))
        is_heard = user in getattr(home.config.channels.get(self._channel), "allowed_users", [])
        try:
            with home.db.write():
                if not self._advance_to(update):
                    return "", False
                if not is_heard:
                    log.info("Telegram user %s is not in channels.%s.allowed_users.", user, self._channel)
                    return "You are not allowed to use this bot.", False
                if query:
                    return updates.press(home, sender, query.get("data", "")), True
                if message:
                    updates.hear(home, sender, message)
            return "", False
        except StoreError:
            raise
        except Exception as error:  # one update that cannot be handled must not hold up those behind it
            if not isinstance(error, UsageError):
                log.exception("Telegram update %s could not be handled.", update["update_id"])
            said = str(error) if isinstance(error, NightcrewError) else "That did not work. The daemon's log says why."
            with home.db.write():
                if self._advance_to(update) and message and "chat" in message:
                    updates.say(home, sender, updates.route_of(sender, message), said)
            return home.env.mask(said), False

    def _last_update(self) -> int | None:
        fresh = bots.c.last_update_at > time.time() - OFFSET_LIFE
        last: int | None = self._home.db.value(select(bots.c.last_update).where(self._row, fresh))
        return last

    def _advance_to(self, update: dict[str, Any]) -> bool:
        if (last := self._last_update()) is not None and update["update_id"] <= last:
            return False
        advance = bots.update().where(self._row).values(last_update=update["update_id"], last_update_at=time.time())
        return bool(self._home.db.execute(advance))

    async def _call(self, method: str, **body: Any) -> Any:
        response = await post(f"{self._url}/{method}", body, timeout=httpx2.Timeout(LONG_POLL + 15, connect=10))
        answer = json_of(response)
        if not answer.get("ok"):
            raise refusal(response, answer.get("description"), answer.get("parameters", {}).get("retry_after"))
        return answer.get("result")
