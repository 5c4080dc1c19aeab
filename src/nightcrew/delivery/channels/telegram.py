"""Telegram. Markdown becomes plain text with entities, so there is no markup for the service to misread."""

import re
from typing import Any

import httpx2
from telegramify_markdown import MessageEntity, convert, split_entities

from nightcrew.delivery.channels import Message, Part, required, settings_of
from nightcrew.delivery.channels.files import FileRefusedError, file_parts
from nightcrew.delivery.channels.http import json_of, post, refusal, upload, utf16_length
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs.blobs import Blob

TEXT_LIMIT = 4096
ENTITY_LIMIT = 100
PHOTO_LIMIT = 10 * 2**20
# Outside code, the converter would drop these as an HTML tag, a spoiler or a formula.
_SWALLOWED = re.compile(r"(?s)(?P<code>```.*?(?:```|$)|`[^`\n]+`)|<|\$|\|(?=\|)")


def bot_url(home: Home, route: Route) -> str:
    settings = settings_of(home, route)
    api = (settings.api_url or "https://api.telegram.org").rstrip("/")
    return f"{api}/bot{required(settings.token, route, 'token')}"


class TelegramChannel:
    repeatable = False
    file_limit = 50 * 2**20

    def __init__(self, home: Home, route: Route) -> None:
        settings, (_, chat, thread) = settings_of(home, route), route.channel
        self._home, self._bot = home, bot_url(home, route)
        self._address: dict[str, Any] = {"chat_id": required(chat or settings.chat_id, route, "chat_id")}
        self._previews = {"link_preview_options": {"is_disabled": not settings.link_previews}}
        if thread:
            self._address["message_thread_id"] = int(thread) if thread.isdigit() else thread

    def split(self, message: Message) -> list[Part]:
        if message.files and not message.text.strip():
            return file_parts(message)
        source = _SWALLOWED.sub(lambda found: found["code"] or f"&#{ord(found[0])};", message.text)
        text, entities = convert(source, latex_escape=False)
        if not text.strip():
            text, entities = message.text, []
        parts = [part for chunk in split_entities(text, entities, TEXT_LIMIT) for part in _parts(*chunk)]
        if message.buttons:
            row = [
                {"text": b["label"], **({"url": b["url"]} if "url" in b else {"callback_data": b["data"]})}
                for b in message.buttons
            ]
            parts[-1]["reply_markup"] = {"inline_keyboard": [row[start : start + 3] for start in range(0, len(row), 3)]}
        return parts + file_parts(message)

    async def send(self, part: Part, *, again: bool) -> str:
        response = await (
            self._send_file(Blob(**part["file"])) if "file" in part else self._send_text(part | self._previews)
        )
        result = answer_of(response) or {}
        return f"{result.get('chat', {}).get('id', self._address['chat_id'])}:{result.get('message_id')}"

    async def edit(self, receipt: str, part: Part) -> None:
        chat, _, message_id = receipt.partition(":")
        change = part | {"chat_id": chat, "message_id": int(message_id), "reply_markup": {"inline_keyboard": []}}
        answer_of(await post(f"{self._bot}/editMessageText", change | self._previews))

    async def _send_text(self, part: Part) -> httpx2.Response:
        response = await post(url := f"{self._bot}/sendMessage", self._address | part)
        if response.status_code == 400 and re.search(r"(?i)entit|url", json_of(response).get("description", "")):
            return await post(url, self._address | part | {"entities": _unpinged(part["text"], [])[:ENTITY_LIMIT]})
        return response

    async def _send_file(self, file: Blob) -> httpx2.Response:
        if not file.size:
            raise FileRefusedError("It is empty.")
        if file.media_type in ("image/png", "image/jpeg") and file.size <= PHOTO_LIMIT:
            response = await upload(self._home, f"{self._bot}/sendPhoto", "photo", file, self._address)
            if response.status_code != 400:  # as for a very long one, which may still go as a document
                return response
        return await upload(self._home, f"{self._bot}/sendDocument", "document", file, self._address)


def answer_of(response: httpx2.Response) -> Any:
    body = json_of(response)
    if body.get("ok"):
        return body.get("result")
    if response.status_code == 401:
        raise NightcrewError("HTTP 401: Telegram does not know this token. Check it in config.yaml or .env.")
    details = body.get("parameters", {})
    if moved := details.get("migrate_to_chat_id"):
        raise NightcrewError(f"The group has a new id. Set chat_id to {moved}.")
    raise refusal(response, body.get("description"), details.get("retry_after"))


def _parts(text: str, entities: list[MessageEntity]) -> list[Part]:
    marked = _unpinged(text, entities)
    if len(marked) <= ENTITY_LIMIT:
        return [{"text": text, "entities": marked}]
    halves = split_entities(text, entities, utf16_length(text) // 2 + 1)
    return [part for half in halves for part in _parts(*half)]


def _unpinged(text: str, entities: list[MessageEntity]) -> list[dict[str, Any]]:
    """Telegram has no switch for mentions, but it finds none inside code."""
    kept = [entity for entity in entities if not (entity.url or "").lower().startswith("tg:")]
    code = [range(e.offset, e.offset + e.length) for e in kept if e.type in ("code", "pre")]
    for mention in re.finditer(r"(?<![\w/])@\w+", text):
        offset = utf16_length(text[: mention.start()])
        if not any(offset in span for span in code):
            kept.append(MessageEntity("code", offset, utf16_length(mention[0])))
    return [entity.to_dict() for entity in sorted(kept, key=lambda entity: entity.offset)]
