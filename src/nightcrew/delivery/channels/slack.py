import re
from html import escape
from typing import Any

import httpx2

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError, required, settings_of
from nightcrew.delivery.channels.files import FileRefusedError, file_parts
from nightcrew.delivery.channels.http import fenced_pieces, json_of, post, refusal, upload, utf16_length
from nightcrew.delivery.channels.mrkdwn import mrkdwn
from nightcrew.delivery.channels.tables import without_tables
from nightcrew.delivery.routes import Route
from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs.blobs import Blob

TEXT_LIMIT, SECTION_LIMIT = 4000, 3000
_ERRORS = {
    **dict.fromkeys(("ratelimited", "rate_limited", "service_unavailable", "request_timeout"), RetryError),
    **dict.fromkeys(("fatal_error", "internal_error"), UnconfirmedError),
}
# A file needs its channel's id. The answer to a message gives that, where a look-up would need another scope.
_channel_ids: dict[tuple[str, str], str] = {}


def api_url(home: Home, route: Route) -> str:
    return f"{(settings_of(home, route).api_url or 'https://slack.com').rstrip('/').removesuffix('/api')}/api"


class SlackChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        settings, (_, channel, thread) = settings_of(home, route), route.channel
        self._address = {"thread_ts": thread} if thread else {}
        self._home, self._name, self.file_limit = home, route.channel[0], SIZE_LIMIT if settings.token else -1
        self._previews = dict.fromkeys(("unfurl_links", "unfurl_media"), settings.link_previews)
        if settings.webhook_url and not settings.token:
            self._url, self._headers = settings.webhook_url, {}
        else:
            self._url = f"{api_url(home, route)}/chat.postMessage"
            self._headers = {"Authorization": f"Bearer {required(settings.token, route, 'token')}"}
            self._address["channel"] = required(channel or settings.channel, route, "channel")

    def split(self, message: Message) -> list[Part]:
        links = "".join(f"\n[{button['label']}]({button['url']})" for button in message.buttons if "url" in button)
        limit = SECTION_LIMIT if (buttons := _buttons(message)) else TEXT_LIMIT
        text = without_tables(message.text) or ", ".join(file.name for file in message.files)
        cut = fenced_pieces(text + links, limit, lambda piece: utf16_length(escape(piece, quote=False)) + 2)
        parts: list[Part] = [{"text": mrkdwn(piece), **self._previews} for piece in cut]
        if buttons:
            section = {"type": "section", "text": {"type": "mrkdwn", "text": parts[-1]["text"], "verbatim": True}}
            parts[-1]["blocks"] = [section, {"type": "actions", "elements": buttons}]
        return parts + file_parts(message)

    async def send(self, part: Part, *, again: bool) -> str | None:
        if "file" in part:
            await self._send_file(Blob(**part["file"]))
            return None
        body = answer_of(await post(self._url, self._address | part, self._headers))
        if "channel" in body and "channel" in self._address:
            _channel_ids[self._name, self._address["channel"]] = body["channel"]
        return f"{body.get('channel')}:{body['ts']}" if "ts" in body else None

    async def edit(self, receipt: str, part: Part) -> None:
        channel, _, ts = receipt.rpartition(":")
        change = {"channel": channel, "ts": ts, "text": part["text"], "blocks": []}
        answer_of(await post(self._url.replace("chat.postMessage", "chat.update"), change, self._headers))

    async def _send_file(self, file: Blob) -> None:
        if not file.size:
            raise FileRefusedError("It is empty.")
        api, channel = self._url.removesuffix("chat.postMessage"), self._address["channel"]
        try:
            form = {"filename": file.name, "length": file.size}
            place = answer_of(await post(f"{api}files.getUploadURLExternal", None, self._headers, data=form))
            answer_of(await upload(self._home, place["upload_url"], "file", file, {}))
            if (self._name, channel) not in _channel_ids and not re.fullmatch(r"[CGD][A-Z0-9]{8,}", channel):
                await self.send({"text": escape(file.name, quote=False)}, again=False)  # another process sent the text
        except UnconfirmedError as error:  # nobody sees the file before the last step
            raise RetryError(str(error)) from None
        shared: dict[str, Any] = {key: value for key, value in self._address.items() if key != "channel"}
        shared["channel_id"] = _channel_ids.get((self._name, channel), channel)
        shared["files"] = [{"id": place["file_id"], "title": file.name}]
        answer_of(await post(f"{api}files.completeUploadExternal", shared, self._headers))


def answer_of(response: httpx2.Response) -> dict[str, Any]:
    body = json_of(response)
    if not response.is_success:
        raise refusal(response, body.get("error"))
    if body.get("ok") is False:
        needed = f" The app needs the scope {body['needed']}." if "needed" in body else ""
        raise _ERRORS.get(body.get("error", ""), NightcrewError)(f"Slack answered {body.get('error')}.{needed}")
    return body


def _buttons(message: Message) -> list[dict[str, Any]]:
    return [
        {
            "type": "button",
            "text": {"type": "plain_text", "text": b["label"][:75]},
            "action_id": b["data"],
            "value": b["data"],
        }
        for b in message.buttons
        if "data" in b
    ]
