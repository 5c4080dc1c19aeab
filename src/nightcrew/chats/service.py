"""The Service seam: one way to hear people. Its Channel, of the same name, sends the answers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import File
from nightcrew.delivery.channels import settings_of
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.lifecycle import id_for


class Service(ABC):
    """Making one raises UsageError if its settings cannot work."""

    text_limit: ClassVar[int | None] = None  # the length at which its app cuts a message in two
    has_buttons: ClassVar[bool] = True  # without them, a reply that names a button presses it
    # What to add to a progress message so that no phone rings. With None it shows no progress, and needs no `delete`.
    silently: ClassVar[dict[str, Any] | None] = None

    def __init__(self, home: Home, channel: str) -> None:
        self.home, self.channel, self.route = home, channel, Route("notify", channel)
        self.settings = settings_of(home, self.route)

    @property
    def account(self) -> str:
        """Names the bot, and holds no secret. One daemon listens for each."""
        return id_for(self.settings.token or self.channel)

    def channels(self) -> list[str]:
        """Its own channel, and any other that sends as the same bot."""
        names, ours = [self.channel], self.settings.token or self.settings.imap_url
        for name, other in self.home.config.channels.items():
            with suppress(UsageError):  # a variable that is not set
                names += [name] if ours and ours == (other.token or other.imap_url) else []
        return names

    @abstractmethod
    async def listen(self, inbox: Inbox) -> None:
        """Give the inbox all that is heard, and acknowledge it only then. If this ends, it is called again."""

    async def fetch(self, file: File) -> bytes:
        raise UsageError("I cannot read files here.")

    async def typing(self, route: Route) -> None:
        """Show for a few seconds that the bot is at work."""
        return

    async def delete(self, receipt: str) -> None:
        return

    async def faults(self) -> Iterable[str]:
        """For `doctor`: what is wrong with its set-up, each with the fix. It sends no message."""
        return ()


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise UsageError(f"To hear {extra.title()}, run `pip install 'nightcrew[{extra}]'`, and restart the daemon.")


async def preload(module: str) -> None:
    """A client library takes half a second to import, and the daemon's timer must not wait for that."""
    await asyncio.to_thread(import_module, module)


SERVICES = Registry[type[Service]](
    "chat",
    {
        "telegram": "nightcrew.chats.services.telegram:Telegram",
        "slack": "nightcrew.chats.services.slack:Slack",
        "discord": "nightcrew.chats.services.discord:Discord",
        "email": "nightcrew.chats.services.mail:Mail",
    },
)
