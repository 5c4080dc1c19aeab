import httpx2

from nightcrew.delivery.channels import Message, Part, required, settings_of
from nightcrew.delivery.channels.http import fenced_pieces, json_of, post, refusal
from nightcrew.delivery.routes import Route
from nightcrew.home import Home

TEXT_LIMIT = 2000


class DiscordChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        _, target, thread = route.channel
        query = {"wait": "true"}  # without it, Discord answers 204 even for a message that it did not save
        if thread := thread or target:
            query["thread_id"] = thread
        url = required(settings_of(home, route).webhook_url, route, "webhook_url")
        self._url = str(httpx2.URL(url).copy_merge_params(query))

    def split(self, message: Message) -> list[Part]:
        links = "".join(f"\n[{button['label']}](<{button['url']}>)" for button in message.buttons if "url" in button)
        return [
            {"content": piece, "allowed_mentions": {"parse": []}}
            for piece in fenced_pieces(message.text + links, TEXT_LIMIT)
        ]

    async def send(self, part: Part, *, again: bool) -> str | None:
        response = await post(self._url, part)
        body = json_of(response)
        if not response.is_success:
            raise refusal(response, body.get("message"), body.get("retry_after"))
        return body.get("id")
