"""Telegram, by long polling."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx2

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import File, Incoming, Quote, quoted
from nightcrew.chats.service import Service
from nightcrew.delivery.channels.http import download, post
from nightcrew.delivery.channels.telegram import TEXT_LIMIT, answer_of, bot_url
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, UsageError

LONG_POLL = 25
# Telegram keeps an update for a day. After a quiet week it counts afresh, from a number that may be lower.
OFFSET_LIFE = 2 * 86400
Json = dict[str, Any]
_MEDIA = {"document": "", "voice": "audio/ogg", "audio": "audio/mpeg", "video": "video/mp4", "video_note": "video/mp4"}


class Telegram(Service):
    text_limit = TEXT_LIMIT
    silently = {"disable_notification": True}

    @property
    def account(self) -> str:
        return str(self.settings.token).partition(":")[0]  # the public half

    async def listen(self, inbox: Inbox) -> None:
        while True:
            last, at = inbox.recall("update") or (0, 0)
            offset = {"offset": last + 1} if at > time.time() - OFFSET_LIFE else {}
            found = await self._call(
                "getUpdates", timeout=LONG_POLL, allowed_updates=["message", "callback_query"], **offset
            )
            for update in (fresh := [each for each in found if each["update_id"] >= offset.get("offset", 0)]):
                if query := update.get("callback_query"):
                    await self._press(inbox, f"{update['update_id']} {query['id']}", query)
                elif "from" in update.get("message", {}):
                    inbox.hear(_incoming(update["message"]))
                inbox.remember("update", [update["update_id"], time.time()])
            if not fresh:
                await asyncio.sleep(0.05)

    async def fetch(self, file: File) -> bytes:
        path = (await self._call("getFile", file_id=file.source))["file_path"]
        api, _, token = bot_url(self.home, self.route).rpartition("/bot")
        return await download(f"{api}/file/bot{token}/{path}")

    async def typing(self, route: Route) -> None:
        _, chat, topic = route.channel
        await self._call(
            "sendChatAction", chat_id=chat, action="typing", **{"message_thread_id": int(topic)} if topic else {}
        )

    async def delete(self, receipt: str) -> None:
        chat, _, message_id = receipt.partition(":")
        await self._call("deleteMessage", chat_id=chat, message_id=int(message_id))

    async def faults(self) -> list[str]:
        mend = "Write to the bot, and the daemon's log shows your id."
        return [
            f"'{user}' in allowed_users is no numeric id. {mend}"
            for user in self.settings.allowed_users
            if not user.isdigit()
        ]

    async def _press(self, inbox: Inbox, event_id: str, query: Json) -> None:
        try:
            shown = inbox.press(event_id, str(query["from"]["id"]), query.get("data", ""))
        except UsageError as error:
            shown = self.home.env.mask(str(error))
        with suppress(NightcrewError):  # cosmetic: the decision is committed
            await self._call("answerCallbackQuery", callback_query_id=query["id"], text=shown[:200])

    async def _call(self, method: str, **body: Any) -> Any:
        url = f"{bot_url(self.home, self.route)}/{method}"
        return answer_of(await post(url, body, timeout=httpx2.Timeout(LONG_POLL + 15, connect=10)))


def _incoming(message: Json) -> Incoming:
    chat, text, quotes = message["chat"]["id"], _text(message), []
    if origin := message.get("forward_origin") or (message.get("via_bot") and {"sender_user": message["via_bot"]}):
        text, quotes = "", [Quote(f"forwarded from {_author(origin)}", text)]
    answered = message.get("reply_to_message") or message.get("external_reply") or {}
    if "forum_topic_created" in answered:  # every message in a topic counts as a reply to its first
        answered = {}
    if words := _text(message.get("quote") or answered):
        origin = answered.get("forward_origin") or answered.get("origin") or {"sender_user": answered.get("from")}
        quotes.append(Quote(f"quoted from {_author(origin)}", words))
    is_bots = answered.get("from", {}).get("is_bot")
    return Incoming(
        f"{chat}:{message['message_id']}",
        str(message["from"]["id"]),
        f"{chat}:{message['message_thread_id']}" if message.get("is_topic_message") else str(chat),
        message.get("date") or time.time(),
        text,
        quotes,
        [*_files(message), *(() if is_bots else _files(answered))],
        reply_to=f"{chat}:{answered['message_id']}" if answered and "reply_to_message" in message else None,
    )


def _author(origin: Json) -> str:
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    name = who.get("title") or " ".join(filter(None, (who.get("first_name"), who.get("last_name"))))
    return str(name or origin.get("sender_user_name") or "someone")


def _text(message: Json) -> str:
    """With the links and quotes that its entities hold. Their offsets count UTF-16 units."""
    units = (message.get("text") or message.get("caption") or _described(message)).encode("utf-16-le", "replace")
    entities = message.get("entities") or message.get("caption_entities") or []

    def written(start: int, end: int, inner: list[Json]) -> str:
        text = ""
        for at, entity in enumerate(inner):
            if (first := entity["offset"]) >= start and (last := first + entity["length"]) <= end:
                text += units[2 * start : 2 * first].decode("utf-16-le", "replace")
                words = written(first, last, inner[at + 1 :])
                if entity["type"] == "text_link":
                    text += f"[{words}]({entity['url']})"
                else:
                    text += "\n" * (text[-1:] not in "\n") + (
                        f"```\n{words}\n```" if entity["type"] == "pre" else quoted(words)
                    )
                start = last
        return text + units[2 * start : 2 * end].decode("utf-16-le", "replace")

    kept = [each for each in entities if each["type"] in ("text_link", "pre", "blockquote", "expandable_blockquote")]
    return written(0, len(units) // 2, sorted(kept, key=lambda each: (each["offset"], -each["length"])))


def _described(message: Json) -> str:
    if place := message.get("location"):
        return f"[Location: {place['latitude']}, {place['longitude']}]"
    if contact := message.get("contact"):
        return f"[Contact: {contact['first_name']}, {contact['phone_number']}]"
    return f"[Sticker {message['sticker'].get('emoji', '')}]" if "sticker" in message else ""


def _files(message: Json) -> Iterator[File]:
    if sizes := message.get("photo"):
        largest = max(sizes, key=lambda size: size["width"])
        yield File("photo.jpg", largest["file_id"], largest.get("file_size", 0), "image/jpeg")
    for kind, media_type in _MEDIA.items():
        if file := message.get(kind):
            yield File(
                file.get("file_name", kind),
                file["file_id"],
                file.get("file_size", 0),
                media_type or file.get("mime_type", ""),
            )
