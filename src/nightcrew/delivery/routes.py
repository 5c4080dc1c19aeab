"""Reading `--output`."""

import re
from dataclasses import dataclass

from nightcrew.errors import UsageError, suggest, unknown
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

_FORMS = {"log": "log", "memory": "memory", "file": "file:PATH", "webhook": "webhook:URL", "notify": "notify:NAME"}
_SET_UP = {
    "telegram": ("token: TOKEN, chat_id: ID", "a bot's token from Telegram's @BotFather"),
    "discord": ("webhook_url: URL", "a webhook's URL from the Discord channel's Integrations"),
    "slack": ("webhook_url: URL", "an incoming webhook's URL from your Slack app"),
    "mail": ("smtp_url: URL, from: ADDRESS, to: ADDRESS", "an app password for smtps://USER:PASSWORD@HOST"),
}


@dataclass(frozen=True)
class Route:
    kind: str
    address: str = ""

    @classmethod
    def of(cls, target: str) -> "Route":
        kind, _, address = target.partition(":")
        return cls(kind, address)

    def __str__(self) -> str:
        return f"{self.kind}:{self.address}" if self.address else self.kind

    @property
    def channel(self) -> tuple[str, str | None, str | None]:
        """The name, target and thread of a `notify` route."""
        name, target, thread = [*self.address.split(":", 2), "", ""][:3]
        return name, target or None, thread or None


def parse_routes(text: str) -> list[Route]:
    routes: list[Route] = []
    for entry in filter(None, map(str.strip, text.split(","))):
        route = Route.of(entry)
        if route.kind not in _FORMS:
            if not any(earlier.kind == "notify" for earlier in routes):
                forms = [*_FORMS.values(), *(f"notify:{name}" for name in _SET_UP)]
                hint = suggest(f"{route.kind}:PATH" if "/" in route.address else entry, forms)
                raise UsageError(f"Unknown output route '{entry}'. {hint}")
            route = Route("notify", entry)
        if bool(route.address) != (":" in _FORMS[route.kind]):
            raise UsageError(f"Write the output route '{entry}' as {_FORMS[route.kind]}.")
        if route.kind == "webhook" and not re.match(r"https?://[^\s/]+\S*$", route.address):
            raise UsageError(f"The output route '{entry}' needs a URL that starts with http:// or https://.")
        routes.append(route)
    return list(dict.fromkeys(routes))


def resolve_routes(text: str, spec: RunSpec) -> list[Route]:
    """Routes that mean the same wherever they are later read."""
    return [Route("file", str(spec.local_path(r.address))) if r.kind == "file" else r for r in parse_routes(text)]


def check_routes(home: Home, text: str, spec: RunSpec) -> None:
    """Raises UsageError for a route that cannot work."""
    for route in resolve_routes(text, spec):
        if route.kind == "file" and spec.local_path(route.address).is_dir():
            raise UsageError(f"The output route {route} is a folder. Name a file.")
        if route.kind == "notify" and (name := route.channel[0]) not in home.config.channels:
            if name not in _SET_UP:
                raise unknown("channel", name, [*home.config.channels, *_SET_UP])
            keys, source = _SET_UP[name]
            raise UsageError(
                f"The channel '{name}' is not set up. Leave that route out, or get {source}.\n"
                f"Then put `channels: {{{name}: {{{keys}}}}}` in {home.path}/config.yaml, "
                "and try it with `nightcrew channels test`."
            )
