from collections.abc import Iterator

from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.feature import Feature, Finding
from nightcrew.server import address


class Web(Feature):
    """`daemon/web.py` serves it."""

    def examine(self, home: Home) -> Iterator[Finding]:
        if address.is_served(home):
            yield Finding("server", "ok", f"The API and the dashboard are at {home.url}.")
        elif obstacle := address.obstacle(home):
            yield Finding("server", "failed" if owners.daemon_is_here(home) else "warning", obstacle)
        if not address.is_loopback(home.config.server.host):
            yield Finding("server", "warning", "server.host is open to other machines, and its HTTP is not encrypted.")
