"""The file endpoints of Telegram, Discord and Slack, beside their messages."""

import json
from dataclasses import dataclass
from email import message_from_bytes
from email.policy import HTTP
from urllib.parse import parse_qsl

from tests.support.chats import DISCORD_PATH, SLACK_TOKEN, TELEGRAM_TOKEN, Chats, telegram_error
from tests.support.documents import opened
from tests.support.http import Response


@dataclass
class Upload:
    way: str
    name: str
    data: bytes


def form_of(request):
    """Each field's file name and bytes."""
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + request.raw, policy=HTTP).iter_parts()
    return {
        part.get_param("name", header="content-disposition"): (part.get_filename(), part.get_payload(decode=True))
        for part in parts
    }


class Uploads(Chats):
    def __init__(self):
        super().__init__()
        self.files, self._staged = [], []
        self.discord_limit = 10 * 2**20

    def route(self, request):
        method = request.path.rpartition("/")[2]
        if request.path in (f"/bot{TELEGRAM_TOKEN}/sendPhoto", f"/bot{TELEGRAM_TOKEN}/sendDocument"):
            return self._telegram_file(method.removeprefix("send").lower(), form_of(request))
        if request.path.startswith(DISCORD_PATH) and request.headers["content-type"].startswith("multipart/"):
            return self._discord_file(form_of(request))
        if request.path.startswith("/upload/"):
            self._staged[int(method)].data = form_of(request)["file"][1]
            return Response(body="OK - 1")
        if request.path.startswith("/api/files."):
            allowed = request.headers.get("authorization") == f"Bearer {SLACK_TOKEN}"
            answer = self._slack_file(method, request) if allowed else {"error": "invalid_auth"}
            return Response(body={"ok": "error" not in answer, **answer})
        return super().route(request)

    def _telegram_file(self, field, form):
        name, data = form[field]
        if not data:
            return telegram_error(400, "Bad Request: file must be non-empty")
        if field == "photo" and max(size := opened(data).size) > 20 * min(size):
            return telegram_error(400, "Bad Request: PHOTO_INVALID_DIMENSIONS")
        self.files.append(Upload(field, name, data))
        result = {"message_id": 1000 + len(self.files), "chat": {"id": int(form["chat_id"][1])}}
        return Response(body={"ok": True, "result": result})

    def _discord_file(self, form):
        name, data = form["files[0]"]
        if len(data) > self.discord_limit:
            return Response(413, {"code": 40005, "message": "Request entity too large"})
        if json.loads(form["payload_json"][1])["attachments"][0]["id"] != 0:
            return Response(400, {"code": 50035, "message": "Invalid Form Body"})
        self.files.append(Upload("discord", name, data))
        return Response(body={"id": str(1000 + len(self.files))})

    def _slack_file(self, method, request):
        if method == "files.getUploadURLExternal":
            form = dict(parse_qsl(request.raw.decode()))  # it takes no JSON
            if not int(form.get("length", 0)):
                return {"error": "invalid_arguments"}
            self._staged.append(Upload("slack", form["filename"], b""))
            return {"upload_url": f"{self.url}/upload/{len(self._staged) - 1}", "file_id": f"F{len(self._staged) - 1}"}
        if request.json["channel_id"] != "C1":  # never a name
            return {"error": "invalid_arguments"}
        self.files += [self._staged[int(file["id"][1:])] for file in request.json["files"]]
        return {}
