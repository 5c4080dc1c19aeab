"""The Channel seam: one way for a message to leave."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from nightcrew.config.settings import Channel as Settings
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, UsageError, suggest, unknown
from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.blobs import Blob

Part = dict[str, Any]


@dataclass(frozen=True)
class Message:
    id: str
    title: str  # the job's name, or what else the message is about
    text: str  # Markdown
    at: float
    facts: dict[str, Any] = field(default_factory=dict)  # for programs: the run's id, status, job and memory
    buttons: list[dict[str, str]] = field(default_factory=list)  # each has `label`, and `data` or `url`
    files: list[Blob] = field(default_factory=list)  # `blobs.stream` gives their bytes

    @classmethod
    def load(cls, stored: dict[str, Any]) -> "Message":
        return replace(cls(**stored), files=[Blob(**file) for file in stored.get("files", ())])


class RetryError(NightcrewError):
    """It did not arrive, and may next time. `wait` is the service's own wish, in seconds.

    `attempts` is how many are worth making in all, if that is fewer than an outage gets.
    """

    def __init__(self, message: str, wait: float | None = None, *, attempts: int | None = None) -> None:
        super().__init__(message)
        self.wait, self.attempts = wait, attempts


class UnconfirmedError(NightcrewError):
    """It may have arrived, so it is not sent again."""


class Channel(Protocol):
    """Making one raises UsageError if its settings cannot work.

    One that stands for several recipients may have `branches`: a route for each, which get the message in its place.
    One that can change what it has sent has `async edit(receipt, part)`, which also takes the buttons away.
    One that sends files has `file_limit`, in bytes. It gets only the files within that, and the text names the others.
    """

    repeatable: bool  # sending a part twice has the effect of once

    def __init__(self, home: Home, route: Route) -> None: ...

    def split(self, message: Message) -> list[Part]:
        """The message as JSON parts that the service will take, in order. They are stored, so they hold no secret."""

    async def send(self, part: Part, *, again: bool) -> str | None:
        """Return the service's id for it, if any. Raises RetryError or UnconfirmedError; other errors are final."""


CHANNELS = Registry[type[Channel]](
    "channel",
    {
        "file": "nightcrew.delivery.channels.local:FileChannel",
        "memory": "nightcrew.delivery.channels.local:MemoryChannel",
        "webhook": "nightcrew.delivery.channels.webhook:WebhookChannel",
        "telegram": "nightcrew.delivery.channels.telegram:TelegramChannel",
        "discord": "nightcrew.delivery.channels.discord:DiscordChannel",
        "slack": "nightcrew.delivery.channels.slack:SlackChannel",
        "email": "nightcrew.delivery.channels.mail:MailChannel",
        "apprise": "nightcrew.delivery.channels.apprise:AppriseChannel",
    },
)


def settings_of(home: Home, route: Route) -> Settings:
    if (name := route.channel[0]) not in home.config.channels:
        raise unknown("channel", name, home.config.channels)
    return home.config.channels[name]


def required(value: str | None, route: Route, key: str) -> str:
    if not value:
        raise UsageError(f"config.yaml: channels.{route.channel[0]} needs `{key}`. Quote a value that starts with #.")
    return value


def kind_of(home: Home, route: Route) -> str:
    if route.kind != "notify":
        return route.kind
    settings = settings_of(home, route)
    return settings.type or ("apprise" if settings.url else "email" if settings.smtp_url else route.channel[0])


def is_heard(home: Home, route: Route) -> bool:
    """Whether the daemon listens to this channel, so that a press or a reply comes back."""
    settings = settings_of(home, route)
    needs = {"slack": "app_token", "discord": "token", "telegram": "token", "email": "imap_url"}
    return bool(settings.allowed_users and getattr(settings, needs.get(kind_of(home, route), "type")))


def open_channel(home: Home, route: Route) -> Channel:
    if (kind := kind_of(home, route)) not in CHANNELS.names():
        types = [name for name in CHANNELS.names() if name not in ("file", "memory", "webhook", "apprise")]
        raise UsageError(
            f"config.yaml: channels.{route.channel[0]} needs an Apprise `url` or a known `type`, and '{kind}' is none. "
            + suggest(kind, types)
        )
    return CHANNELS.load(kind)(home, route)
