"""Where a service puts what it hears. A message is stored before it is acknowledged, and known when it comes again."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from typing import Any

from sqlalchemy import select

from nightcrew.chats import decisions
from nightcrew.chats.incoming import Incoming
from nightcrew.chats.tables import bots, events
from nightcrew.delivery.channels import RetryError, UnconfirmedError
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners

CATCH_UP = 7 * 86400  # an older message is not fetched
REMEMBER = 30 * 86400
OVERLAP = 5.0  # events may come a little out of order
log = logging.getLogger(__name__)


class Inbox:
    def __init__(self, home: Home, channel: str, kind: str, account: str) -> None:
        self.home, self.channel, self.kind, self.bot = home, channel, kind, f"{kind}:{account}"
        self._row = bots.c.id == self.bot
        self._catching_up: asyncio.Task[None] | None = None

    def allows(self, user: str) -> bool:
        allowed = getattr(self.home.config.channels.get(self.channel), "allowed_users", [])
        return user.lower() in map(str.lower, allowed)

    def hear(self, message: Incoming) -> None:
        if not self.allows(message.user):
            if message.addressed:
                self._ignore(message.user)
        elif message.text.strip() or message.quotes or message.files:
            with self.home.db.write():
                if self._is_new(message.id, self.home.env.mask(asdict(message))):
                    self.home.db.after_commit(self.home.wakeup.notify_here)
        if self._catching_up and self._catching_up.done():
            self._heard_until(message.at)

    def press(self, event_id: str, user: str, data: str) -> str:
        """Returns what to show whoever pressed. Raises UsageError, with what to show, if that decided nothing."""
        if not self.allows(user):
            self._ignore(user)
            raise UsageError("You are not allowed to use this bot.")
        with self.home.db.write():
            return decisions.press(self.home, data, by=self.name_of(user)) if self._is_new(event_id) else ""

    def name_of(self, user: str) -> str:
        return f"{self.kind}:{user}"

    def catch_up(self, history: Callable[[float], AsyncIterator[Incoming]]) -> None:
        """Call this on connecting. `history` gives the messages since a time, in any order."""
        self.close()
        if (until := self.recall("heard_until")) is None:
            self.remember("heard_until", until := time.time())
        self._catching_up = asyncio.create_task(self._fetch(history, max(until - OVERLAP, time.time() - CATCH_UP)))

    def close(self) -> None:
        if self._catching_up:
            self._catching_up.cancel()
        self._catching_up = None

    def recall(self, key: str) -> Any:
        return self.home.db.value(select(bots.c.state).where(self._row)).get(key)

    def remember(self, key: str, value: Any) -> None:
        """Keep a little JSON across restarts."""
        with self.home.db.write():
            state = self.home.db.value(select(bots.c.state).where(self._row))
            if state.get(key) != value:
                self.home.db.execute(bots.update().where(self._row).values(state=state | {key: value}))

    def take_turn(self) -> bool:
        """Whether this daemon is the one that listens."""
        db, me, owner_now = self.home.db, owners.me(self.home), select(bots.c.owner).where(self._row)
        if (owner := db.value(owner_now)) and (owner == me or owners.is_alive(self.home, owner)):
            return bool(owner == me)
        with db.write():
            if db.value(owner_now) == owner and not db.execute(bots.update().where(self._row).values(owner=me)):
                db.execute(bots.insert().values(id=self.bot, owner=me, state={}))
            return bool(db.value(owner_now) == me)

    async def _fetch(self, history: Callable[[float], AsyncIterator[Incoming]], since: float) -> None:
        while True:
            try:
                missed = sorted([message async for message in history(since)], key=lambda message: message.at)
                with self.home.db.write():
                    for message in missed:
                        self.hear(message)
                    return self._heard_until(missed[-1].at if missed else since)
            except NightcrewError as error:
                log.warning("Cannot fetch what %s missed: %s", self.channel, error)
                if not isinstance(error, RetryError | UnconfirmedError):
                    return None
                await asyncio.sleep(getattr(error, "wait", None) or 10)

    def _heard_until(self, moment: float) -> None:
        self.remember("heard_until", max(moment, self.recall("heard_until")))

    def _is_new(self, event_id: str, message: dict[str, Any] | None = None) -> bool:
        db, key, now = self.home.db, lifecycle.id_for(f"{self.bot} {event_id}"), time.time()
        if db.row(select(events.c.seq).where(events.c.key == key)):
            return False
        db.execute(events.delete().where(events.c.heard_at < now - REMEMBER))
        db.execute(events.insert(), {"key": key, "bot": self.bot, "heard_at": now, "message": message})
        return True

    def _ignore(self, user: str) -> None:
        log.info("The user %r is not in channels.%s.allowed_users.", user, self.channel)
