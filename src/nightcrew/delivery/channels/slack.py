from html import escape

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError, required, settings_of
from nightcrew.delivery.channels.http import fenced_pieces, json_of, post, refusal, utf16_length
from nightcrew.delivery.channels.mrkdwn import mrkdwn
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home

TEXT_LIMIT = 4000
_ERRORS = {
    **dict.fromkeys(("ratelimited", "rate_limited", "service_unavailable", "request_timeout"), RetryError),
    **dict.fromkeys(("fatal_error", "internal_error"), UnconfirmedError),
}


class SlackChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        settings, (_, channel, thread) = settings_of(home, route), route.channel
        self._address = {"thread_ts": thread} if thread else {}
        if settings.webhook_url and not settings.token:
            self._url, self._headers = settings.webhook_url, {}
        else:
            self._url = (
                f"{(settings.api_url or 'https://slack.com').rstrip('/').removesuffix('/api')}/api/chat.postMessage"
            )
            self._headers = {"Authorization": f"Bearer {required(settings.token, route, 'token')}"}
            self._address["channel"] = required(channel or settings.channel, route, "channel")

    def split(self, message: Message) -> list[Part]:
        links = "".join(f"\n[{button['label']}]({button['url']})" for button in message.buttons if "url" in button)
        cut = fenced_pieces(
            message.text + links, TEXT_LIMIT, lambda piece: utf16_length(escape(piece, quote=False)) + 2
        )
        return [{"text": mrkdwn(piece), "unfurl_links": False} for piece in cut]

    async def send(self, part: Part, *, again: bool) -> str | None:
        response = await post(self._url, self._address | part, self._headers)
        body = json_of(response)
        if not response.is_success:
            raise refusal(response, body.get("error"))
        if body.get("ok") is False:
            raise _ERRORS.get(body.get("error", ""), NightcrewError)(f"Slack answered {body.get('error')}.")
        return body.get("ts")
