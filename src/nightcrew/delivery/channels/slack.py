from html import escape
from typing import Any

import httpx2

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError, required, settings_of
from nightcrew.delivery.channels.http import fenced_pieces, json_of, post, refusal, utf16_length
from nightcrew.delivery.channels.mrkdwn import mrkdwn
from nightcrew.delivery.channels.tables import without_tables
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home

TEXT_LIMIT, SECTION_LIMIT = 4000, 3000
_ERRORS = {
    **dict.fromkeys(("ratelimited", "rate_limited", "service_unavailable", "request_timeout"), RetryError),
    **dict.fromkeys(("fatal_error", "internal_error"), UnconfirmedError),
}


def api_url(home: Home, route: Route) -> str:
    return f"{(settings_of(home, route).api_url or 'https://slack.com').rstrip('/').removesuffix('/api')}/api"


class SlackChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        settings, (_, channel, thread) = settings_of(home, route), route.channel
        self._address = {"thread_ts": thread} if thread else {}
        if settings.webhook_url and not settings.token:
            self._url, self._headers = settings.webhook_url, {}
        else:
            self._url = f"{api_url(home, route)}/chat.postMessage"
            self._headers = {"Authorization": f"Bearer {required(settings.token, route, 'token')}"}
            self._address["channel"] = required(channel or settings.channel, route, "channel")

    def split(self, message: Message) -> list[Part]:
        links = "".join(f"\n[{button['label']}]({button['url']})" for button in message.buttons if "url" in button)
        limit = SECTION_LIMIT if (buttons := _buttons(message)) else TEXT_LIMIT
        cut = fenced_pieces(
            without_tables(message.text) + links, limit, lambda piece: utf16_length(escape(piece, quote=False)) + 2
        )
        parts: list[Part] = [{"text": mrkdwn(piece), "unfurl_links": False} for piece in cut]
        if buttons:
            section = {"type": "section", "text": {"type": "mrkdwn", "text": parts[-1]["text"], "verbatim": True}}
            parts[-1]["blocks"] = [section, {"type": "actions", "elements": buttons}]
        return parts

    async def send(self, part: Part, *, again: bool) -> str | None:
        body = answer_of(await post(self._url, self._address | part, self._headers))
        return f"{body.get('channel')}:{body['ts']}" if "ts" in body else None

    async def edit(self, receipt: str, part: Part) -> None:
        channel, _, ts = receipt.rpartition(":")
        change = {"channel": channel, "ts": ts, "text": part["text"], "blocks": []}
        answer_of(await post(self._url.replace("chat.postMessage", "chat.update"), change, self._headers))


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
