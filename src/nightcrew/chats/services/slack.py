"""Slack, by Socket Mode."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from html import unescape
from typing import Any

import httpx2

from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import File, Incoming, Quote
from nightcrew.chats.service import Service, preload, require
from nightcrew.delivery.channels import RetryError, required
from nightcrew.delivery.channels.http import download, post
from nightcrew.delivery.channels.slack import TEXT_LIMIT, answer_of, api_url
from nightcrew.errors import NightcrewError, UsageError

SCOPES = (
    "chat:write",
    "files:read",
    "files:write",
    *(f"{kind}:{right}" for kind in ("channels", "groups", "im", "mpim") for right in ("history", "read")),
)
Json = dict[str, Any]
_WRITTEN_BY_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")


class Slack(Service):
    text_limit = TEXT_LIMIT
    silently = {}
    _me = ""  # the bot's user id

    async def listen(self, inbox: Inbox) -> None:
        require("slack_sdk", "slack")
        await preload("slack_sdk.socket_mode.aiohttp")
        from slack_sdk.errors import SlackApiError
        from slack_sdk.socket_mode.aiohttp import SocketModeClient
        from slack_sdk.web.async_client import AsyncWebClient

        async def received(_: object, envelope: Json, __: object) -> None:
            """One that raises is not acknowledged, so Slack sends it again."""
            if envelope.get("type") == "hello":
                inbox.catch_up(self._history)
            elif "envelope_id" in envelope:
                refusal = self._take(inbox, envelope["type"], envelope["payload"])
                await client.send_socket_mode_response({"envelope_id": envelope["envelope_id"]})
                if refusal:
                    with suppress(NightcrewError):
                        await self._call("chat.postEphemeral", **refusal)

        self._me = (await self._call("auth.test"))["user_id"]
        web = AsyncWebClient(base_url=f"{api_url(self.home, self.route)}/")
        client = SocketModeClient(str(self.settings.app_token), web_client=web)
        client.message_listeners.append(received)
        try:
            client.wss_uri = await client.issue_new_wss_url()  # `connect` would try a wrong token for ever
            await client.connect()  # type: ignore[no-untyped-call]
            # It reconnects by itself, but may keep trying an address that was good only once.
            down = 0
            while (down := 0 if await client.is_connected() else down + 1) < 3:
                await asyncio.sleep(5)
        except SlackApiError as error:
            raise NightcrewError(f"Slack answered {error.response['error']}. Check app_token.") from None
        finally:
            inbox.close()
            await client.close()  # type: ignore[no-untyped-call]

    async def fetch(self, file: File) -> bytes:
        host, ours = httpx2.URL(file.source).host, httpx2.URL(api_url(self.home, self.route)).host
        if host != ours and not host.endswith(f".{ours}"):  # such as a document on a drive. It must not get the token
            raise UsageError("Slack does not hold that file. Upload the file itself.")
        return await download(file.source, self._headers())

    async def delete(self, receipt: str) -> None:
        channel, _, ts = receipt.partition(":")
        await self._call("chat.delete", channel=channel, ts=ts)

    async def faults(self) -> list[str]:
        require("slack_sdk", "slack")
        api = api_url(self.home, self.route)
        answer_of(response := await post(f"{api}/auth.test", None, self._headers()))
        granted = response.headers.get("x-oauth-scopes", "").replace(" ", "").split(",")
        faults = [
            f"'{user}' in allowed_users is no member id. Copy yours from your Slack profile."
            for user in self.settings.allowed_users
            if not re.fullmatch(r"[UW][A-Z0-9]+", user)
        ]
        if missing := [scope for scope in SCOPES if scope not in granted]:
            faults.append(
                f"The app lacks the scopes {', '.join(missing)}. Add them under OAuth & Permissions, and reinstall it."
            )
        try:
            answer_of(
                await post(f"{api}/apps.connections.open", None, {"Authorization": f"Bearer {self.settings.app_token}"})
            )
        except NightcrewError as error:
            faults.append(f"app_token: {error} It must be an app-level token (xapp-…) with connections:write.")
        return faults

    def _take(self, inbox: Inbox, kind: str, payload: Json) -> Json | None:
        """Returns what to tell whoever pressed, if that decided nothing."""
        if kind == "events_api" and payload["event"]["type"] in ("message", "app_mention"):
            if message := self._incoming(payload["event"]):
                inbox.hear(message)
        elif kind == "slash_commands":
            command = f"/{payload['text'] or 'help'}" if payload["command"] == "/nightcrew" else payload["command"]
            inbox.hear(Incoming(payload["trigger_id"], payload["user_id"], payload["channel_id"], time.time(), command))
        elif payload.get("type") == "block_actions":
            action, user = payload["actions"][0], payload["user"]["id"]
            try:
                inbox.press(f"{user} {action['action_ts']}", user, action.get("value", ""))
            except UsageError as error:
                if inbox.allows(user):
                    return {"channel": payload["channel"]["id"], "user": user, "text": self.home.env.mask(str(error))}
        return None

    def _incoming(self, event: Json) -> Incoming | None:
        if event.get("subtype") not in _WRITTEN_BY_PEOPLE or event.get("bot_id") or "user" not in event:
            return None
        channel, ts, text = event["channel"], event["ts"], event.get("text", "")
        root = event.get("thread_ts") if event.get("thread_ts") != ts else None
        is_direct = event.get("channel_type") == "im" or channel.startswith("D")
        mention = re.compile(rf"<@{self._me}(?:\|[^>]*)?>[ ,:]*")
        return Incoming(
            f"{channel}:{ts}",  # a mention comes as two events
            event["user"],
            channel if is_direct and not root else f"{channel}:{root or ts}",
            float(ts),
            _markdown(mention.sub("", text)).strip(),
            [*map(_quote, event.get("attachments", []))],
            [*map(_file, event.get("files", []))],
            thread=root and f"{channel}:{root}",
            addressed=is_direct or bool(mention.search(text)),
        )

    async def _history(self, since: float) -> AsyncIterator[Incoming]:
        """A channel's history holds no replies, so those are looked for under its newest page of messages."""
        async for page in self._pages("users.conversations", types="public_channel,private_channel,im,mpim"):
            for channel in (each["id"] for each in page["channels"]):
                found = []
                async for history in self._pages("conversations.history", channel=channel):
                    found += history["messages"]
                    if not found or float(found[-1]["ts"]) < since:
                        break
                for root in [each["ts"] for each in found if float(each.get("latest_reply", 0)) > since]:
                    async for thread in self._pages(
                        "conversations.replies", channel=channel, ts=root, oldest=f"{since:.6f}"
                    ):
                        found += thread["messages"]
                for event in found:
                    if float(event["ts"]) > since and (message := self._incoming(event | {"channel": channel})):
                        yield message

    async def _pages(self, method: str, **query: str) -> AsyncIterator[Json]:
        while True:
            try:
                page = await self._call(method, limit="200", **query)
            except RetryError as error:  # go on from this page: to begin again would meet the same limit
                await asyncio.sleep(error.wait or 10)
                continue
            yield page
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return
            query["cursor"] = cursor

    async def _call(self, method: str, **form: str) -> Json:
        """As a form, since the methods that read take no JSON."""
        return answer_of(await post(f"{api_url(self.home, self.route)}/{method}", None, self._headers(), data=form))

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {required(self.settings.token, self.route, 'token')}"}


def _markdown(text: str) -> str:
    def link(found: re.Match[str]) -> str:
        target, _, label = found[1].partition("|")
        if target[0] in "@#!":
            return f"{target[0].replace('!', '@')}{label.lstrip('@') or target[1:]}"
        return f"[{label}]({target})" if label and label != target else target

    return re.sub("&(?:amp|lt|gt);", lambda found: unescape(found[0]), re.sub(r"<([^<>|][^<>]*)>", link, text))


def _quote(attachment: Json) -> Quote:
    """A shared message, or the preview of a link."""
    author = attachment.get("author_name") or attachment.get("service_name") or "a link's preview"
    parts = [attachment[key] for key in ("pretext", "title", "text") if attachment.get(key)]
    return Quote(f"shared from {author}", _markdown("\n".join(parts) or attachment.get("fallback", "")))


def _file(file: Json) -> File:
    source = file.get("url_private_download") or file.get("url_private", "")
    return File(file.get("name") or "file", source, file.get("size", 0), file.get("mimetype", ""))
