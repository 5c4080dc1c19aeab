"""Every other service, through Apprise."""

import asyncio
import re
from contextlib import nullcontext
from copy import copy
from urllib.parse import quote

from apprise import Apprise, NotifyBase, NotifyFormat

from nightcrew.delivery.channels import Message, Part, RetryError, UnconfirmedError, required, settings_of
from nightcrew.delivery.channels.files import file_parts, on_disk
from nightcrew.delivery.channels.http import pieces
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.blobs import Blob

FILE_LIMIT = 10 * 2**20  # what most of its services take. It holds a file in memory, several times over
_RECIPIENT_LISTS = ("targets", "topics", "channels", "rooms")  # as Apprise's services name them


class AppriseChannel:
    repeatable = False

    def __init__(self, home: Home, route: Route) -> None:
        (name, target, _), services = route.channel, Apprise()
        if not services.add(required(settings_of(home, route).url, route, "url")):
            raise UsageError(f"config.yaml: channels.{name}.url is not a URL that Apprise knows.")
        recipients = {f"#{number}": each for number, each in enumerate(_recipients(services), 1)}
        if target and target.startswith("#") and target[1:].isdigit():
            if target not in recipients:
                raise UsageError(f"config.yaml: channels.{name}.url has no recipient {target}.")
            recipients = {target: recipients[target]}
        self.branches = [Route("notify", f"{name}:{each}") for each in recipients] if len(recipients) > 1 else []
        self._apprise = Apprise(list(recipients.values()))
        self._home, self.file_limit = home, FILE_LIMIT if self._apprise[0].attachment_support else -1

    def split(self, message: Message) -> list[Part]:
        # Each service has its own way to ping a room. An invisible character breaks the common ones.
        text = re.sub(r"@(?=(everyone|here|channel|all|room)\b)|<(?=[!@])", "\\g<0>\u200b", message.text)
        limit = max(self._apprise[0].body_maxlen - len(message.title) - 8, 60)
        files = [{"body": part["file"]["name"], **part} for part in file_parts(message)]
        return [{"title": message.title, **part} for part in [*({"body": cut} for cut in pieces(text, limit)), *files]]

    async def send(self, part: Part, *, again: bool) -> None:
        with on_disk(self._home, Blob(**part["file"])) if "file" in part else nullcontext() as path:
            attach = f"file://{quote(str(path))}" if path else None
            sent = await asyncio.to_thread(
                self._apprise.notify, part["body"], part["title"], body_format=NotifyFormat.TEXT, attach=attach
            )
        if not sent:
            if len(self._apprise[0]) > 1:
                raise UnconfirmedError("Apprise could not reach every recipient. Give each a URL of its own.")
            raise RetryError("Apprise could not send it. Check the channel's URL.")


def _recipients(services: Apprise) -> list[NotifyBase]:
    """Apprise says only whether all got a message, so each URL, and each recipient in one, is taken by itself."""
    found = []
    for service in services:
        lists = [name for name in _RECIPIENT_LISTS if isinstance(vars(service).get(name), list)]
        if len(service) > 1 and len(lists) == 1 and len(listed := getattr(service, lists[0])) == len(service):
            for recipient in listed:
                found.append(copy(service))
                setattr(found[-1], lists[0], [recipient])
        else:
            found.append(service)
    return found
