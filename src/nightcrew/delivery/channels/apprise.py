"""Every other service, through Apprise."""

import asyncio
import re

from apprise import Apprise, NotifyFormat

from nightcrew.delivery.channels import Message, Part, RetryError, required, settings_of
from nightcrew.delivery.channels.http import pieces
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.home import Home


class AppriseChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        self._apprise = Apprise()
        if not self._apprise.add(required(settings_of(home, route).url, route, "url")):
            raise UsageError(f"config.yaml: channels.{route.channel[0]}.url is not a URL that Apprise knows.")

    def split(self, message: Message) -> list[Part]:
        # Each service has its own way to ping a room. An invisible character breaks the common ones.
        text = re.sub(r"@(?=(everyone|here|channel|all|room)\b)|<(?=[!@])", "\\g<0>\u200b", message.text)
        limit = max(self._apprise[0].body_maxlen - len(message.title) - 8, 60)
        return [{"title": message.title, "body": piece} for piece in pieces(text, limit)]

    async def send(self, part: Part, *, again: bool) -> None:
        if not await asyncio.to_thread(
            self._apprise.notify, part["body"], part["title"], body_format=NotifyFormat.TEXT
        ):
            raise RetryError("Apprise could not send it. Check the channel's URL.")
