"""Discord's REST API and gateway. A resumed session gets what it missed, and a press must be answered in 3 seconds."""

import json
import time

from aiohttp import web

from tests.support.apps.base import Shown, WebApp
from tests.support.chats import units
from tests.support.crew import eventually

TOKEN, BOT, GUILD, DIRECT, SHARED = "discord-bot-test-token", "900", "500", "501", "502"


def user_of(user_id):
    return {"id": user_id, "username": f"user{user_id}", "discriminator": "0", "avatar": None, "bot": user_id == BOT}


def answer(body, status=200, **headers):  # the client wants this content type, with no charset
    return web.Response(
        body=json.dumps(body).encode(), status=status, headers={"Content-Type": "application/json", **headers}
    )


class Discord(WebApp):
    name, owner, stranger, text_limit = "discord", "7", "8", 2000
    shared, mention = SHARED, f"<@{BOT}>"

    def __init__(self):
        super().__init__()
        self.has_intent, self.socket, self.connections = True, None, 0
        self._history, self._events, self._presses, self._threads = [], [], {}, []
        self._channel = {"id": SHARED, "type": 0, "name": "general", "position": 0, "permission_overwrites": []}

    @property
    def settings(self):
        return {"token": TOKEN, "channel": DIRECT, "api_url": self.url, "allowed_users": [self.owner]}

    def await_listener(self):
        eventually(lambda: self.socket is not None)

    def write(self, text, user=owner, to=None, file=None, place=DIRECT, **more):
        message = self._message(to.place if to else place, user, text, **more)
        if to:
            reference = {"message_id": to.id, "channel_id": to.place}
            message |= {"type": 19, "message_reference": reference, "referenced_message": to.raw}
        if file:
            name, media_type, self.files[file[0]] = file
            where = dict.fromkeys(("url", "proxy_url"), f"{self.url}/cdn/{name}")
            message["attachments"] = [
                {"id": "1", "filename": name, "content_type": media_type, "size": len(file[2])} | where
            ]
        self.on_loop(self._created(message))

    def write_in_thread(self, text, under):
        metadata = {"archived": False, "auto_archive_duration": 60, "archive_timestamp": "2026-01-01T00:00:00+00:00"}
        thread = {
            "id": under.id,
            "parent_id": under.place,
            "guild_id": GUILD,
            "owner_id": self.owner,
            "name": "t",
            "type": 11,
        }
        self._threads.append(thread | {"message_count": 0, "member_count": 1, "thread_metadata": metadata})
        self.on_loop(self._dispatch("THREAD_CREATE", self._threads[-1]))
        self.write(text, place=under.id)

    def forward(self, before, words, url, theirs, to=None):
        self.write("", message_snapshots=[{"message": self._message(DIRECT, "9", theirs)}])
        self.write(f"{before}[{words}]({url})")

    def press(self, message, data, user=owner):
        self._presses[press_id := self._snowflake()] = time.monotonic()
        event = {"id": press_id, "application_id": BOT, "type": 3, "token": "once", "version": 1, "user": user_of(user)}
        event |= {"data": {"custom_id": data, "component_type": 2}, "attachment_size_limit": 10**7}
        self.on_loop(self._dispatch("INTERACTION_CREATE", event))

    def deliver_again(self):
        for kind, data in [*self._events]:
            if kind in ("MESSAGE_CREATE", "INTERACTION_CREATE"):
                self.on_loop(self._dispatch(kind, data))

    def reconnect(self):
        socket, self.socket = self.socket, None
        self.on_loop(socket.send_json({"op": 7, "d": None}))

    def _snowflake(self):
        return str((int((time.time() - 1_420_070_400) * 1000) << 22) + next(self.numbers))

    def _message(self, channel, user, text, **more):
        message = {"id": self._snowflake(), "channel_id": channel, "author": user_of(user), "content": text, "type": 0}
        message |= {"timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None, "mention_roles": []}
        message |= {"mentions": [user_of(BOT)] * (self.mention in text), "attachments": [], "embeds": []}
        return message | dict.fromkeys(("tts", "pinned", "mention_everyone"), False) | more

    async def _created(self, message):
        self._history.append(message)
        await self._dispatch(
            "MESSAGE_CREATE", message | ({} if message["channel_id"] == DIRECT else {"guild_id": GUILD})
        )

    async def _dispatch(self, kind, data):
        self._events.append((kind, data))
        if self.socket is not None and not self.socket.closed:
            await self.socket.send_json({"op": 0, "t": kind, "s": len(self._events), "d": data})

    async def _gateway(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        try:
            async for frame in socket:
                match frame.json():
                    case {"op": 1}:
                        await socket.send_json({"op": 11})
                    case {"op": 2, "d": {"intents": intents}} if intents & 1 << 15 and not self.has_intent:
                        await socket.close(code=4014)
                    case {"op": 2}:
                        self.socket, self.connections = socket, self.connections + 1
                        ready = {
                            "user": user_of(BOT),
                            "guilds": [{"id": GUILD, "unavailable": True}],
                            "session_id": "s",
                        }
                        await self._dispatch("READY", ready | {"resume_gateway_url": self._socket_url})
                        await self._dispatch(
                            "GUILD_CREATE", {"id": GUILD, "channels": [self._channel], "threads": self._threads}
                        )
                    case {"op": 6, "d": {"seq": seq}}:
                        self.socket, self.connections = socket, self.connections + 1
                        missed, self._events = self._events[seq:], self._events[:seq]
                        for event in [*missed, ("RESUMED", {})]:
                            await self._dispatch(*event)
        finally:
            self.socket = None if self.socket is socket else self.socket
        return socket

    @property
    def _socket_url(self):
        return f"{self.url.replace('http', 'ws')}/socket"

    async def handle(self, request):
        if request.path == "/socket":
            return await self._gateway(request)
        if request.path.startswith("/cdn/"):
            return web.Response(body=self.files[request.path.rpartition("/")[2]])
        if request.headers.get("Authorization") != f"Bot {TOKEN}":
            return answer({"code": 0, "message": "401: Unauthorized"}, 401)
        path = request.path.removeprefix("/api/v10/").split("/")
        if self.is_limited(f"{request.method} {path[-1]}"):
            return answer({"message": "You are being rate limited.", "retry_after": 0.5, "global": False}, 429)
        if request.method == "GET":
            return answer(self._get(path, request.query))
        return await self._change(request.method, path, await request.json() if request.can_read_body else None)

    def _get(self, path, query):
        match path:
            case ["gateway", "bot"]:
                return {"url": self._socket_url}
            case ["users", "@me"]:
                return user_of(BOT)
            case ["oauth2", "applications", "@me"]:
                texts = dict.fromkeys(("name", "description", "verify_key"), "x") | {
                    "id": BOT,
                    "icon": None,
                    "owner": user_of("7"),
                }
                return texts | {"bot_public": False, "bot_require_code_grant": False, "flags": self.has_intent << 19}
            case ["users", "@me", "guilds"]:
                return [{"id": GUILD}]
            case ["guilds", _, "channels"]:
                return [self._with_last(self._channel)]
            case ["guilds", _, "threads", "active"]:
                return {"threads": [*map(self._with_last, self._threads)]}
            case ["channels", channel, "messages"]:
                later = [m for m in self._history if m["channel_id"] == channel and int(m["id"]) > int(query["after"])]
                return later[: int(query["limit"])][::-1]
            case ["channels", channel]:
                return {"id": channel}

    def _with_last(self, channel):
        return channel | {
            "last_message_id": max((m["id"] for m in self._history if m["channel_id"] == channel["id"]), default=None)
        }

    async def _change(self, method, path, body):
        match method, *path:
            case "POST", "users", "@me", "channels":
                return answer(self._with_last({"id": DIRECT, "type": 1, "recipients": [user_of(body["recipient_id"])]}))
            case "POST", "channels", channel, "messages":
                rows = [row["components"] for row in body.get("components", [])]
                if not 0 < units(body["content"]) <= 2000 or any(len(row) > 5 for row in rows):
                    return answer({"code": 50035, "message": "Invalid Form Body"}, 400)
                message = self._message(channel, BOT, body["content"])
                buttons = {button["label"]: button["custom_id"] for row in rows for button in row}
                self.shown.append(Shown(message["id"], channel, body["content"], buttons, message))
                await self._created(message)
                return answer(message)
            case "PATCH", "channels", _, "messages", message_id:
                shown = self.find(message_id)
                shown.text, shown.buttons = body["content"], {} if body.get("components") == [] else shown.buttons
                return answer(shown.raw)
            case "DELETE", "channels", _, "messages", message_id:
                self.find(message_id).deleted = True
            case "POST", "channels", channel, "typing":
                self.typing.append(channel)
            case "POST", "interactions", press_id, _, "callback":
                if press_id not in self._presses:
                    return answer({"code": 40060, "message": "Interaction has already been acknowledged."}, 400)
                if time.monotonic() - self._presses.pop(press_id) > 3:
                    self.faults.append("no acknowledgement in 3 s")
                self.toasts.append(body.get("data", {}).get("content", ""))
        return web.Response(status=204)
