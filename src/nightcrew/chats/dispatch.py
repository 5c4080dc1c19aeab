"""Working off the inbox, in order. A message is cleared in the transaction that acts on it, so that happens once."""

import logging
import time
from dataclasses import dataclass, replace
from functools import cache
from typing import NoReturn

from pydantic import TypeAdapter
from sqlalchemy import select

from nightcrew.chats.conversation import Conversation, is_command
from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import File, Incoming
from nightcrew.chats.service import Service
from nightcrew.chats.tables import events
from nightcrew.errors import NightcrewError, StoreError, UsageError
from nightcrew.runs import blobs
from nightcrew.text import one_line
from nightcrew.wakeup import sleep_until

# How long a message waits for its other parts: a forward follows its comment at once, an album or a paste more slowly.
PAUSE, LONG_PAUSE, APART = 0.5, 1.5, 3.0
FILE_LIMIT = 20_000_000
UNHEARD = "I cannot hear voice notes or audio, or watch video. Please type it, or send a picture."
_WAITING = events.c.message.is_not(None)
log = logging.getLogger(__name__)


@dataclass
class Heard:
    """What a person meant as one message."""

    keys: list[str]
    message: Incoming
    last: Incoming  # of its parts
    heard_at: float


async def work_off(service: Service, inbox: Inbox) -> NoReturn:
    with inbox.home.wakeup.listening() as woken:
        while True:
            heard, due = _next(service, inbox)
            if heard and due <= time.time():
                await _handle(service, inbox, heard)
            else:
                await sleep_until(due, woken)


def _next(service: Service, inbox: Inbox) -> tuple[Heard | None, float]:
    rows = inbox.home.db.rows(
        select(events).where(events.c.bot == inbox.bot, _WAITING).order_by(events.c.seq).limit(50)
    )
    heard, limit = None, service.text_limit
    for row in rows:
        message = _adapter().validate_python(row["message"])
        if heard is None:
            heard = Heard([row["key"]], message, message, row["heard_at"])
        elif (message.user, message.place.partition(":")[0]) != (heard.last.user, heard.last.place.partition(":")[0]):
            continue
        elif limit and _goes_on(heard, message, limit):
            whole = heard.message.joined(message, "" if len(heard.last.text) >= limit else "\n")
            heard = Heard([*heard.keys, row["key"]], whole, message, row["heard_at"])
        else:
            return heard, 0
    if not heard or not limit or is_command(heard.last):
        return heard, 0
    pause = LONG_PAUSE if _is_cut(heard.last, limit) or heard.last.files else PAUSE
    return heard, heard.heard_at + pause if heard.heard_at <= time.time() else 0  # the clock may have gone back


def _goes_on(heard: Heard, later: Incoming, limit: int) -> bool:
    last = heard.last
    if (
        later.at - last.at > APART
        or later.thread != last.thread
        or later.reply_to not in (None, heard.message.reply_to)
    ):
        return False
    return not is_command(last) and not is_command(later) and (_is_cut(last, limit) or not (last.text and later.text))


def _is_cut(message: Incoming, limit: int) -> bool:
    return len(message.text) > limit // 2  # apps cut at a paragraph's end, which may be well before the limit


async def _handle(service: Service, inbox: Inbox, heard: Heard) -> None:
    home, message = inbox.home, heard.message
    readable = [file for file in message.files if not file.media_type.startswith(("audio/", "video/"))]
    conversation = Conversation(service, inbox, heard.keys[0], replace(message, files=readable))
    clear = events.update().where(events.c.key.in_(heard.keys), _WAITING).values(message=None)
    if not inbox.allows(message.user) or not conversation.is_for_us():
        home.db.execute(clear)
        return
    try:
        fetched = [(await _fetch(service, file), file.name) for file in readable]
        with home.db.write():
            if not home.db.execute(clear):
                return
            if is_deaf := len(readable) < len(message.files):
                conversation.say(UNHEARD)
            if not is_deaf or message.own_words or readable:
                conversation.act([blobs.store(home, *file) for file in fetched])
    except StoreError:
        raise
    except Exception as error:  # one message that cannot be handled must not hold up those behind it
        if not isinstance(error, NightcrewError):
            log.exception("A message from %s could not be handled.", inbox.channel)
        with home.db.write():
            if home.db.execute(clear):
                conversation.say(
                    str(error) if isinstance(error, NightcrewError) else "That did not work. The daemon's log says why."
                )


async def _fetch(service: Service, file: File) -> bytes:
    name = one_line(file.name)
    if file.size > FILE_LIMIT:
        raise UsageError(
            f"{name} is over the limit of {FILE_LIMIT // 10**6} MB, so I did nothing. Send a smaller file."
        )
    try:
        return await service.fetch(file)
    except NightcrewError as error:
        raise UsageError(f"I could not fetch {name}, so I did nothing. Please send it again. {error}") from None


@cache
def _adapter() -> TypeAdapter[Incoming]:
    return TypeAdapter(Incoming)
