from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError
from nightcrew.delivery.channels.http import post, refusal
from nightcrew.delivery.routes import Route
from nightcrew.home import Home
from nightcrew.units import iso

ATTEMPTS_IN_DOUBT = 12  # about twenty minutes, which outlasts a deployment


class WebhookChannel:
    repeatable = True  # under its Idempotency-Key

    def __init__(self, home: Home, route: Route) -> None:
        self._url = route.address

    def split(self, message: Message) -> list[Part]:
        return [
            {"id": message.id, "title": message.title, "output": message.text, "at": iso(message.at), **message.facts}
        ]

    async def send(self, part: Part, *, again: bool) -> None:
        try:
            response = await post(self._url, part, {"Idempotency-Key": part["id"]})
            if response.status_code in (404, 409):  # a receiver that is being replaced, or still at the try before
                raise RetryError(str(refusal(response)), attempts=ATTEMPTS_IN_DOUBT)
            if not response.is_success:
                raise refusal(response)
        except UnconfirmedError as error:
            raise RetryError(f"{error} It may have arrived.", attempts=ATTEMPTS_IN_DOUBT) from None
