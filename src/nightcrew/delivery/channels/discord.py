"""Discord, as a bot or through a webhook."""

import json
from typing import Any

import httpx2

from nightcrew.delivery.channels import Message, Part, required, settings_of
from nightcrew.delivery.channels.files import file_parts
from nightcrew.delivery.channels.http import fenced_pieces, json_of, post, refusal, upload
from nightcrew.delivery.channels.tables import without_tables
from nightcrew.delivery.routes import Route
from nightcrew.home import Home
from nightcrew.runs.blobs import Blob

TEXT_LIMIT = 2000
BUTTONS_A_ROW = 5
SUPPRESS_EMBEDS = 1 << 2


def bot_api(home: Home, route: Route) -> tuple[str, dict[str, str]]:
    """The API's address, and the headers that it wants."""
    settings = settings_of(home, route)
    root = (settings.api_url or "https://discord.com").rstrip("/").removesuffix("/v10").removesuffix("/api")
    headers = {"Authorization": f"Bot {required(settings.token, route, 'token')}"}
    return f"{root}/api/v10", headers | {"User-Agent": "DiscordBot (nightcrew, 1)"}


class DiscordChannel:
    repeatable = False
    file_limit = 10 * 2**20  # on a server without boosts

    def __init__(self, home: Home, route: Route) -> None:
        settings, (_, target, thread) = settings_of(home, route), route.channel
        self._home = home
        self._flags = 0 if settings.link_previews else SUPPRESS_EMBEDS
        self._headers: dict[str, str] = {}
        if settings.token and (thread or target or settings.channel or not settings.webhook_url):
            api, self._headers = bot_api(home, route)
            self._url = f"{api}/channels/{required(thread or target or settings.channel, route, 'channel')}/messages"
            return
        query = {"wait": "true"}  # without it, Discord answers 204 even for a message that it did not save
        if thread := thread or target:
            query["thread_id"] = thread
        self._url = str(httpx2.URL(required(settings.webhook_url, route, "webhook_url")).copy_merge_params(query))

    def split(self, message: Message) -> list[Part]:
        links = "".join(f"\n[{button['label']}](<{button['url']}>)" for button in message.buttons if "url" in button)
        parts: list[Part] = [
            {"content": piece, "allowed_mentions": {"parse": []}, "flags": self._flags}
            for piece in fenced_pieces(without_tables(message.text) + links, TEXT_LIMIT)
            if piece.strip() or not message.files
        ]
        if self._headers and (rows := _button_rows(message)):
            parts[-1]["components"] = rows
        return parts + file_parts(message)

    async def send(self, part: Part, *, again: bool) -> str | None:
        if "file" in part:
            form = {"payload_json": json.dumps({"attachments": [{"id": 0, "filename": part["file"]["name"]}]})}
            response = await upload(self._home, self._url, "files[0]", Blob(**part["file"]), form, self._headers)
        else:
            response = await post(self._url, part, self._headers)
        body = answer_of(response)
        return f"{body.get('channel_id')}:{body.get('id')}"

    async def edit(self, receipt: str, part: Part) -> None:
        url = httpx2.URL(self._url).copy_remove_param("wait")
        path = f"{url.path}{'' if self._headers else '/messages'}/{receipt.rpartition(':')[2]}"
        answer_of(await post(str(url.copy_with(path=path)), part | {"components": []}, self._headers, method="PATCH"))


def answer_of(response: httpx2.Response) -> dict[str, Any]:
    body = json_of(response)
    if not response.is_success:
        raise refusal(response, body.get("message"), body.get("retry_after"))
    return body


def _button_rows(message: Message) -> list[dict[str, Any]]:
    row = [
        {"type": 2, "style": 2, "label": b["label"][:80], "custom_id": b["data"]}
        for b in message.buttons
        if "data" in b
    ]
    return [{"type": 1, "components": row[at : at + BUTTONS_A_ROW]} for at in range(0, len(row), BUTTONS_A_ROW)]
