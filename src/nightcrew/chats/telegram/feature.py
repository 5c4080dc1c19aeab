import asyncio
from collections.abc import Iterator
from contextlib import suppress

from nightcrew.chats.telegram import tables  # noqa: F401  (a new database needs them)
from nightcrew.delivery.channels import kind_of
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs.feature import Feature, Finding


class Telegram(Feature):
    async def serve(self, home: Home) -> None:
        polling: dict[tuple[str, ...], asyncio.Task[None]] = {}

        def follow_the_config() -> None:
            wanted = _listening(home)
            for bot in [bot for bot, task in polling.items() if bot not in wanted or task.done()]:
                polling.pop(bot).cancel()
            for bot in wanted - polling.keys():
                from nightcrew.chats.telegram.polling import Poller

                polling[bot] = asyncio.create_task(Poller(home, bot[0]).run())

        try:
            await home.wakeup.repeat(follow_the_config)
        finally:
            for task in polling.values():
                task.cancel()

    def examine(self, home: Home) -> Iterator[Finding]:
        for name, *_ in _listening(home):
            for user in home.config.channels[name].allowed_users:
                if not user.isdigit():
                    mend = "Write to the bot, and the daemon's log shows your id."
                    yield Finding("channel", "failed", f"{name}: '{user}' in allowed_users is no numeric id. {mend}")


def _listening(home: Home) -> set[tuple[str, ...]]:
    """The first channel of each bot that has `allowed_users`, with the settings that a poller is made from."""
    bots: dict[str, tuple[str, ...]] = {}
    for name, channel in home.config.channels.items():
        with suppress(UsageError):  # a variable that is not set, which `doctor` reports
            if kind_of(home, Route("notify", name)) == "telegram" and channel.allowed_users and channel.token:
                bots.setdefault(channel.token, (name, channel.token, channel.api_url or ""))
    return set(bots.values())
