from nightcrew.delivery.channels import Message, Part
from nightcrew.delivery.channels.http import post, refusal
from nightcrew.delivery.routes import Route
from nightcrew.home import Home
from nightcrew.units import iso


class WebhookChannel:
    repeatable = False  # a receiver need not honour the Idempotency-Key

    def __init__(self, home: Home, route: Route) -> None:
        self._url = route.address

    def split(self, message: Message) -> list[Part]:
        return [
            {"id": message.id, "title": message.title, "output": message.text, "at": iso(message.at), **message.facts}
        ]

    async def send(self, part: Part, *, again: bool) -> None:
        response = await post(self._url, part, {"Idempotency-Key": part["id"]})
        if not response.is_success:
            raise refusal(response)
