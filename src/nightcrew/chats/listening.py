"""Keeping one channel heard."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from nightcrew.chats import dispatch, progress
from nightcrew.chats.inbox import Inbox
from nightcrew.chats.service import SERVICES, Service
from nightcrew.delivery.channels import kind_of
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home

LONGEST_PAUSE = 120.0  # Discord resets the token of a bot that connects 1,000 times in a day
TURN_EVERY = 2.0
log = logging.getLogger(__name__)


def open_service(home: Home, channel: str) -> Service:
    return SERVICES.load(kind_of(home, Route("notify", channel)))(home, channel)


async def listen(home: Home, channel: str) -> NoReturn:
    await _keep_up(home, channel, partial(_in_turn, home, channel))


async def _in_turn(home: Home, channel: str) -> None:
    """In a cluster one daemon listens, and another takes over when that one dies or is cut off."""
    service = open_service(home, channel)
    inbox = Inbox(home, channel, kind_of(home, service.route), service.account)
    while not inbox.take_turn():
        await asyncio.sleep(TURN_EVERY)
    chores: list[Callable[[], Awaitable[object]]] = [partial(service.listen, inbox)]
    chores.append(partial(dispatch.work_off, service, inbox))
    if service.silently is not None:
        chores.append(partial(progress.show, service, inbox))
    tasks = [asyncio.create_task(_keep_up(home, channel, chore)) for chore in chores]
    try:
        while inbox.take_turn():
            await asyncio.sleep(TURN_EVERY if home.db.shared else 86400)
    finally:
        inbox.close()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=2)


async def _keep_up(home: Home, channel: str, chore: Callable[[], Awaitable[object]]) -> NoReturn:
    pause, told = 1.0, ""
    while True:
        started, asked = time.monotonic(), None
        try:
            await chore()
        except Exception as error:
            asked = getattr(error, "wait", None)
            if told != (told := home.env.mask(str(error) or repr(error))):
                log.warning(
                    "Cannot hear the channel %s: %s", channel, told, exc_info=not isinstance(error, NightcrewError)
                )
        if time.monotonic() - started > LONGEST_PAUSE:
            pause, told = 1.0, ""
        await asyncio.sleep(asked or pause)
        pause = min(pause * 2, LONGEST_PAUSE)
