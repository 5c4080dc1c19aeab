"""Slack's Web API and Socket Mode. An envelope that is not acknowledged within 3 seconds is sent again."""

import asyncio
import time
from html import escape
from pathlib import Path

from aiohttp import web
from ruamel.yaml import YAML

from tests.support.apps.base import Shown, WebApp
from tests.support.chats import SLACK_TOKEN
from tests.support.crew import eventually

APP_TOKEN, BOT = "xapp-1-slack-test-token", "UBOT"
MANIFEST = YAML(typ="safe").load(Path(__file__).parents[3] / "docs/slack-app.yaml")


class Slack(WebApp):
    name, owner, stranger, text_limit = "slack", "UOWNER", "USTRANGER", 4000
    shared, mention = "C1", f"<@{BOT}>"

    def __init__(self):
        super().__init__()
        self.scopes = [*MANIFEST["oauth_config"]["scopes"]["bot"]]
        self.socket, self.connections = None, 0
        self._history, self._envelopes, self._acknowledged, self._tickets = [], [], set(), set()

    @property
    def settings(self):
        tokens = {"token": SLACK_TOKEN, "app_token": APP_TOKEN}
        return tokens | {"channel": "D1", "api_url": f"{self.url}/api", "allowed_users": [self.owner]}

    @property
    def acknowledged(self):
        return len(self._acknowledged)

    def await_listener(self):
        eventually(lambda: self.socket is not None)

    def write(self, text, user=owner, to=None, file=None, place="D1", **more):
        event = {"type": "message", "user": user, "text": text, "ts": f"{time.time():.6f}", "channel": place}
        if to:
            event |= {"channel": to.place, "thread_ts": to.raw.get("thread_ts", to.id)}
        if file:
            name, media_type, self.files[file[0]] = file
            shared = {
                "name": name,
                "mimetype": media_type,
                "size": len(file[2]),
                "url_private": f"{self.url}/files/{name}",
            }
            event |= {"subtype": "file_share", "files": [shared]}
        self._history.append(event := event | more)
        for kind in ["message", "app_mention"][: 1 + (self.mention in text)]:
            self.push("events_api", {"type": "event_callback", "event": event | {"type": kind}})

    def write_in_thread(self, text, under):
        self.write(text, to=under)

    def forward(self, before, words, url, theirs, to=None):
        self.write(
            f"{before}<{escape(url)}|{words}>",
            attachments=[{"is_share": True, "author_name": "Mallory", "text": theirs}],
        )

    def press(self, message, data, user=owner):
        action = {"type": "button", "action_id": data, "value": data, "action_ts": f"{time.time():.6f}"}
        self.push(
            "interactive",
            {"type": "block_actions", "user": {"id": user}, "channel": {"id": message.place}, "actions": [action]},
        )

    def deliver_again(self):
        for kind, payload in [*self._envelopes]:
            self.push(kind, payload)

    def reconnect(self):
        self.on_loop(self.socket.send_json({"type": "disconnect", "reason": "refresh_requested"}))

    def push(self, kind, payload):
        if self.socket is not None:  # with nobody connected, only the history has it
            self._envelopes.append((kind, payload))
            self.on_loop(self._send({"type": kind, "envelope_id": str(next(self.numbers)), "payload": payload}))

    async def _send(self, envelope, attempt=0):
        async def check():
            await asyncio.sleep(3)
            if envelope["envelope_id"] not in self._acknowledged and self.socket is socket:
                self.faults.append("no acknowledgement in 3 s")
                await self._send(envelope, attempt + 1)

        await (socket := self.socket).send_json(envelope | {"retry_attempt": attempt})
        self._check = asyncio.create_task(check())

    async def handle(self, request):
        if request.path == "/link":
            return await self._connect(request)
        method, token = request.path.removeprefix("/api/"), request.headers.get("Authorization", "")[7:]
        if token != (APP_TOKEN if method == "apps.connections.open" else SLACK_TOKEN):
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if request.path.startswith("/files/"):
            return web.Response(body=self.files[request.path.rpartition("/")[2]])
        if self.is_limited(method):
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"})
        takes_json = request.content_type == "application/json" and method.startswith("chat.")
        result = getattr(self, method.replace(".", "_"))(
            **(await request.json() if takes_json else await request.post())
        )
        return web.json_response(
            {"ok": "error" not in result} | result, headers={"X-OAuth-Scopes": ",".join(self.scopes)}
        )

    async def _connect(self, request):
        self._tickets.remove(request.query["ticket"])  # each address is good once
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"type": "hello"})
        self.socket, self.connections = socket, self.connections + 1
        try:
            async for frame in socket:
                self._acknowledged.add(frame.json()["envelope_id"])
        finally:
            self.socket = None if self.socket is socket else self.socket
        return socket

    def auth_test(self):
        return {"user_id": BOT}

    def apps_connections_open(self, **_):
        self._tickets.add(ticket := str(next(self.numbers)))
        return {"url": f"{self.url.replace('http', 'ws')}/link?ticket={ticket}"}

    def chat_postMessage(self, channel, text, blocks=(), **raw):
        if any(len(block["text"]["text"]) > 3000 for block in blocks if block["type"] == "section"):
            return {"error": "invalid_blocks"}
        buttons = {each["text"]["text"]: each["value"] for block in blocks for each in block.get("elements", ())}
        self.shown.append(Shown(ts := f"{time.time():.6f}", channel, text, buttons, raw))
        self._history.append(
            event := {"type": "message", "user": BOT, "bot_id": "B1", "text": text, "ts": ts, "channel": channel} | raw
        )
        if self.socket is not None:  # a bot hears itself
            self._echo = asyncio.create_task(
                self._send({"type": "events_api", "envelope_id": ts, "payload": {"event": event}})
            )
        return {"channel": channel, "ts": ts}

    def chat_update(self, channel, ts, text, blocks=None):
        if not (message := self.find(ts)) or message.place != channel:
            return {"error": "message_not_found"}
        message.text, message.buttons = text, {} if blocks == [] else message.buttons  # blocks stay unless replaced
        return {}

    def chat_delete(self, channel, ts):
        self.find(ts).deleted = True
        return {}

    def chat_postEphemeral(self, channel, user, text):
        self.toasts.append(text)
        return {}

    def users_conversations(self, types, limit, cursor=None):
        return {
            "channels": [{"id": "D1" if cursor else "C1"}],
            "response_metadata": {"next_cursor": "" if cursor else "more"},
        }

    def conversations_history(self, channel, limit):
        latest = {each["thread_ts"]: {"latest_reply": each["ts"]} for each in self._history if "thread_ts" in each}
        roots = [each for each in self._of(channel) if "thread_ts" not in each]
        return {"messages": [each | latest.get(each["ts"], {}) for each in reversed(roots)]}

    def conversations_replies(self, channel, ts, oldest, limit):
        return {"messages": [each for each in self._of(channel) if ts in (each["ts"], each.get("thread_ts"))]}

    def _of(self, channel):
        return [
            {k: v for k, v in each.items() if k != "channel"} for each in self._history if each["channel"] == channel
        ]
