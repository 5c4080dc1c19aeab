"""Telegram, Discord, Slack and a plain webhook on one loopback port, with the real services' limits and errors."""

import threading

from tests.support.http import Response, Server

TELEGRAM_TOKEN = "123456:telegram-test-token"
SLACK_TOKEN = "xoxb-slack-test-token"
DISCORD_PATH = "/api/webhooks/42/discord-test-token"


def units(text):
    return len(text.encode("utf-16-le")) // 2


def telegram_error(status, description, **parameters):
    extra = {"parameters": parameters} if parameters else {}
    return Response(status, {"ok": False, "error_code": status, "description": description, **extra})


class Chats(Server):
    def __init__(self):
        super().__init__()
        self.telegram, self.discord, self.slack, self.hooks = [], [], [], []  # the messages that each took
        self.attempts = []
        self.fault = lambda request: (
            None
        )  # a Response from this is given in place of the service's, which takes nothing
        self.after = lambda request: None  # a Response from this is given after the service has taken the message
        self._lock = threading.Lock()

    @property
    def channels(self):
        return {
            "telegram": {"token": TELEGRAM_TOKEN, "chat_id": 77, "api_url": self.url},
            "discord": {"webhook_url": self.url + DISCORD_PATH},
            "slack": {"token": SLACK_TOKEN, "channel": "#general", "api_url": f"{self.url}/api"},
        }

    def handle(self, request):
        self.attempts.append(request)
        if fault := self.fault(request):
            return fault
        with self._lock:
            response = self.route(request)
        return self.after(request) or response

    def route(self, request):
        if request.path.startswith("/bot"):
            return self._telegram(request)
        if request.path.startswith("/api/webhooks/"):
            return self._discord(request)
        if request.path == "/api/chat.postMessage":
            return self._slack(request)
        self.hooks.append(request)
        return Response(body="ok")

    def _telegram(self, request):
        if request.path != f"/bot{TELEGRAM_TOKEN}/sendMessage":
            return telegram_error(401, "Unauthorized")
        body = request.json
        entities = body.get("entities", [])
        if not body["text"].strip():
            return telegram_error(400, "Bad Request: message text is empty")
        if units(body["text"]) > 4096:
            return telegram_error(400, "Bad Request: message is too long")
        if len(entities) > 100 or any(e["offset"] + e["length"] > units(body["text"]) for e in entities):
            return telegram_error(400, "Bad Request: can't parse entities")
        self.telegram.append(body)
        result = {"message_id": len(self.telegram), "chat": {"id": int(body["chat_id"])}, "text": body["text"]}
        return Response(body={"ok": True, "result": result})

    def _discord(self, request):
        if request.path.partition("?")[0] != DISCORD_PATH:
            return Response(404, {"code": 10015, "message": "Unknown Webhook"})
        if not 0 < units(request.json["content"]) <= 2000:
            return Response(400, {"code": 50035, "message": "Invalid Form Body"})
        self.discord.append(request.json)
        return Response(body={"id": str(len(self.discord))}) if "wait=true" in request.path else Response(204)

    def _slack(self, request):
        if request.headers.get("authorization") != f"Bearer {SLACK_TOKEN}":
            return Response(body={"ok": False, "error": "invalid_auth"})
        if request.json["channel"] not in ("#general", "#dev-alerts"):
            return Response(body={"ok": False, "error": "channel_not_found"})
        self.slack.append(request.json | {"text": request.json["text"][:40_000]})
        return Response(body={"ok": True, "channel": "C1", "ts": f"1700000000.{len(self.slack):06}"})
