"""Discord, by its gateway. Events are read as plain JSON, which is also how a channel's history comes."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import File, Incoming, Quote, quoted
from nightcrew.chats.service import Service, preload, require
from nightcrew.delivery.channels import RetryError, UnconfirmedError
from nightcrew.delivery.channels.discord import TEXT_LIMIT, answer_of, bot_api
from nightcrew.delivery.channels.http import download, post
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError, UsageError

Json = dict[str, Any]
NO_INTENT = "The bot lacks the Message Content intent. Turn it on under Bot, in Discord's developer portal."
EPOCH = 1_420_070_400  # an id begins with the milliseconds since then
PAGE = 100
_CONTENT_INTENT = 1 << 18 | 1 << 19  # an application's flags: for a verified bot, and for a small one
_DEFAULT, _REPLY = 0, 19  # the types of message that people write
_PRESS, _ANSWER, _NO_ANSWER = 3, 4, 6  # a type of interaction, and two of response
_EPHEMERAL, _NO_PREVIEWS, _NO_PUSH = 1 << 6, 1 << 2, 1 << 12


class Discord(Service):
    text_limit = TEXT_LIMIT
    silently = {"flags": _NO_PREVIEWS | _NO_PUSH}
    _me = ""  # the bot's user id

    async def listen(self, inbox: Inbox) -> None:
        require("discord", "discord")
        await preload("discord")
        import discord
        import yarl
        from discord.gateway import DiscordWebSocket

        discord.http.Route.BASE = bot_api(self.home, self.route)[0]
        DiscordWebSocket.DEFAULT_GATEWAY = yarl.URL((await self._call("GET", "/gateway/bot"))["url"])
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        intents = discord.Intents(guilds=True, guild_messages=True, dm_messages=True, message_content=True)
        client = discord.Client(intents=intents, max_messages=None, enable_debug_events=True)

        @client.event
        async def on_socket_raw_receive(raw: str) -> None:
            match json.loads(raw):
                case {"t": "READY", "d": ready}:  # a resumed session is sent what it missed, and a new one is not
                    self._me = ready["user"]["id"]
                    inbox.catch_up(self._history)
                case {"t": "MESSAGE_CREATE", "d": event}:
                    channel = client.get_channel(int(event["channel_id"]))
                    parent = channel.parent_id if isinstance(channel, discord.Thread) else None
                    if role := getattr(getattr(channel, "guild", None), "self_role", None):
                        # The app offers the bot's role under the bot's own name, and people pick either.
                        event["content"] = event["content"].replace(role.mention, f"<@{self._me}>")
                    if message := self._incoming(event, "guild_id" not in event, parent):
                        inbox.hear(message)
                case {"t": "INTERACTION_CREATE", "d": event} if event["type"] == _PRESS:
                    await self._press(inbox, event)

        try:
            async with client:
                await client.start(str(self.settings.token))
        except discord.PrivilegedIntentsRequired:
            raise RetryError(NO_INTENT, wait=120) from None
        except discord.DiscordException as error:
            raise NightcrewError(str(error)) from None
        finally:
            inbox.close()

    async def fetch(self, file: File) -> bytes:
        return await download(file.source)

    async def typing(self, route: Route) -> None:
        await self._call("POST", f"/channels/{route.channel[1] or self.settings.channel}/typing")

    async def delete(self, receipt: str) -> None:
        await self._call("DELETE", "/channels/{}/messages/{}".format(*receipt.split(":")))

    async def faults(self) -> list[str]:
        require("discord", "discord")
        mend = "Turn on Developer Mode in Discord, and copy the id with a right click."
        faults = [
            f"'{user}' in allowed_users is no numeric id. {mend}"
            for user in self.settings.allowed_users
            if not user.isdigit()
        ]
        application = await self._call("GET", "/oauth2/applications/@me")
        if not application.get("flags", 0) & _CONTENT_INTENT:
            faults.append(NO_INTENT)
        if application.get("interactions_endpoint_url"):
            faults.append(
                "Presses go to the application's Interactions Endpoint URL. Clear it in the developer portal."
            )
        if channel := self.settings.channel:
            try:
                await self._call("GET", f"/channels/{channel}")
            except NightcrewError as error:
                faults.append(
                    f"The bot cannot see the channel {channel} ({error}). Give its numeric id, and invite the bot."
                )
        return faults

    async def _press(self, inbox: Inbox, event: Json) -> None:
        response: Json = {"type": _NO_ANSWER}
        try:
            inbox.press(event["id"], event.get("member", event)["user"]["id"], event["data"]["custom_id"])
        except UsageError as error:
            response = {"type": _ANSWER, "data": {"content": self.home.env.mask(str(error)), "flags": _EPHEMERAL}}
        with suppress(NightcrewError):  # cosmetic: the decision is committed
            await self._call("POST", f"/interactions/{event['id']}/{event['token']}/callback", response)

    def _incoming(self, event: Json, is_direct: bool, parent: object) -> Incoming | None:
        """`parent` is the channel of its thread, if it is in one. A thread has the id of the message it began at."""
        if event["author"].get("bot") or event["type"] not in (_DEFAULT, _REPLY):
            return None
        channel, answered = event["channel_id"], event.get("referenced_message") or {}
        forwarded = [snapshot["message"] for snapshot in event.get("message_snapshots", [])]
        quotes = [Quote("a forwarded message", each.get("content", "")) for each in forwarded]
        if answered:
            author = answered["author"].get("global_name") or answered["author"]["username"]
            quotes.append(Quote(f"quoted from {author}", answered["content"]))
        with_files = [event, *forwarded, *([answered] if answered and not answered["author"].get("bot") else [])]
        text = (mention := re.compile(rf"<@!?{self._me}>[ ,:]*")).sub("", event["content"])
        for user in event.get("mentions", []):
            text = text.replace(f"<@{user['id']}>", f"@{user['username']}")
        return Incoming(
            event["id"],
            event["author"]["id"],
            channel,
            (int(event["id"]) >> 22) / 1000 + EPOCH,
            re.sub(r"(?ms)^>>> (.*)", lambda found: quoted(found[1]), text).strip(),
            quotes + [quote for each in (event, *forwarded) for quote in _previews(each)],
            [_file(file) for each in with_files for file in each.get("attachments", [])],
            reply_to=f"{channel}:{answered['id']}" if answered else None,
            thread=f"{parent}:{channel}" if parent else None,
            addressed=is_direct or bool(mention.search(event["content"])),
        )

    async def _history(self, since: float) -> AsyncIterator[Incoming]:
        channels = [
            await self._patiently("POST", "/users/@me/channels", {"recipient_id": user})
            for user in self.home.config.channels[self.channel].allowed_users
        ]
        for guild in await self._patiently("GET", "/users/@me/guilds") or ():
            channels += await self._patiently("GET", f"/guilds/{guild['id']}/channels") or ()
            channels += (await self._patiently("GET", f"/guilds/{guild['id']}/threads/active") or {}).get("threads", ())
        for channel in filter(None, channels):
            after, parent = int((since - EPOCH) * 1000) << 22, "thread_metadata" in channel and channel["parent_id"]
            while int(channel.get("last_message_id") or 0) > after:
                page = await self._patiently("GET", f"/channels/{channel['id']}/messages?after={after}&limit={PAGE}")
                for event in page or ():
                    if message := self._incoming(event, "recipients" in channel, parent):
                        yield message
                if len(page or ()) < PAGE:
                    break
                after = max(int(event["id"]) for event in page)

    async def _patiently(self, method: str, path: str, body: Json | None = None) -> Any:
        """Waits out a rate limit or an outage. None for what the bot may not see."""
        while True:
            try:
                return await self._call(method, path, body)
            except (RetryError, UnconfirmedError) as error:
                await asyncio.sleep(getattr(error, "wait", None) or 10)
            except NightcrewError:
                return None

    async def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        api, headers = bot_api(self.home, self.route)
        answer_of(response := await post(api + path, body, headers, method=method))
        return response.json() if response.content else None


def _previews(message: Json) -> Iterator[Quote]:
    for embed in message.get("embeds", []):
        lines = [embed.get(key) for key in ("title", "description", "url")]
        lines += [f"{field['name']}: {field['value']}" for field in embed.get("fields", [])]
        yield Quote("an embed", "\n".join(filter(None, lines)))


def _file(attachment: Json) -> File:
    return File(attachment["filename"], attachment["url"], attachment["size"], attachment.get("content_type", ""))
