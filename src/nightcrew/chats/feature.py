import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Literal

from nightcrew.chats import tables  # noqa: F401  (a new database needs them)
from nightcrew.delivery.channels import RetryError, UnconfirmedError, is_heard
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, UsageError
from nightcrew.home import Home
from nightcrew.runs.feature import Feature, Finding

Settings = tuple[str | None, ...]


class Chats(Feature):
    async def serve(self, home: Home) -> None:
        listening: dict[tuple[str, Settings], asyncio.Task[None]] = {}

        def follow_the_config() -> None:
            wanted = _heard(home)
            for channel in listening.keys() - wanted:
                listening.pop(channel).cancel()
            for channel in wanted - listening.keys():
                from nightcrew.chats.listening import listen

                listening[channel] = asyncio.create_task(listen(home, channel[0]))

        try:
            await home.wakeup.repeat(follow_the_config)
        finally:
            for task in listening.values():
                task.cancel()
            await asyncio.gather(*listening.values(), return_exceptions=True)

    def examine(self, home: Home) -> Iterator[Finding]:
        for name, channel in home.config.channels.items():
            with suppress(UsageError):  # a variable that is not set, which is reported with the channel
                if channel.allowed_users and not is_heard(home, Route("notify", name)):
                    mend = "Slack needs `app_token`, Discord a bot's `token`, and mail `imap_url`."
                    yield Finding("chat", "warning", f"{name} has allowed_users, but can only send. {mend}")
        for name, _ in sorted(_heard(home)):
            with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                status, faults = thread.submit(asyncio.run, _examine(home, name)).result()
            yield from (Finding("chat", status, home.env.mask(f"{name}: {fault}")) for fault in faults)


async def _examine(home: Home, name: str) -> tuple[Literal["ok", "warning", "failed"], list[str]]:
    from nightcrew.chats.listening import open_service

    try:
        faults = [*await open_service(home, name).faults()]
    except (RetryError, UnconfirmedError) as error:
        return "warning", [f"It could not be checked. {error}"]
    except NightcrewError as error:
        return "failed", [str(error)]
    return ("failed", faults) if faults else ("ok", ["The daemon hears its allowed_users."])


def _heard(home: Home) -> set[tuple[str, Settings]]:
    """The first channel of each bot that is heard, with the settings that its listener is made from."""
    bots: dict[str, tuple[str, Settings]] = {}
    for name, channel in home.config.channels.items():
        with suppress(UsageError):
            if is_heard(home, Route("notify", name)):
                made_from = (channel.type, channel.token, channel.app_token, channel.api_url, channel.imap_url)
                bots.setdefault(channel.token or channel.imap_url or name, (name, made_from))
    return set(bots.values())
