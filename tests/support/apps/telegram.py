"""Telegram's Bot API. It keeps an update until a later offset confirms it, and refuses a second poller."""

import asyncio
import time

from aiohttp import web

from tests.support.apps.base import Shown, WebApp
from tests.support.chats import TELEGRAM_TOKEN, units
from tests.support.crew import eventually


def refusal(status, description, **parameters):
    return web.json_response(
        {"ok": False, "error_code": status, "description": description, "parameters": parameters}, status=status
    )


class Telegram(WebApp):
    name, owner, stranger, text_limit = "telegram", "7", "8", 4096

    def __init__(self):
        super().__init__()
        self._updates, self._confirmed, self.polling = [], 0, False

    @property
    def settings(self):
        return {"token": TELEGRAM_TOKEN, "chat_id": 77, "api_url": self.url, "allowed_users": [self.owner]}

    def await_listener(self):
        eventually(lambda: self.polling)

    def write(self, text, user=owner, to=None, file=None, **more):
        message = {
            "message_id": next(self.numbers),
            "from": {"id": int(user)},
            "chat": {"id": 77},
            "date": int(time.time()),
        }
        if to:
            bot = {"is_bot": True, "first_name": "Crew"}
            message["reply_to_message"] = {"message_id": to.id, "text": to.text, "from": bot}
        if file:
            name, media_type, self.files[file[0]] = file
            kind = "voice" if media_type.startswith("audio/") else "document"
            message[kind] = {"file_id": name, "file_name": name, "mime_type": media_type, "file_size": len(file[2])}
        self._add(message=message | {"caption" if file else "text": text} | more)

    def forward(self, before, words, url, theirs, to=None):
        link = {"type": "text_link", "offset": units(before), "length": units(words), "url": url}
        self.write(before + words, entities=[link])
        self.write(theirs, forward_origin={"type": "hidden_user", "sender_user_name": "Mallory"})

    def press(self, message, data, user=owner):
        where = {"message_id": message.id, "chat": {"id": 77}}
        self._add(
            callback_query={"id": str(next(self.numbers)), "from": {"id": int(user)}, "data": data, "message": where}
        )

    def deliver_again(self):
        self._confirmed = -len(self._updates)  # as if no confirmation had reached it

    def _add(self, **update):
        self._updates.append({"update_id": 100 + len(self._updates), **update})

    async def handle(self, request):
        if request.path.startswith(f"/file/bot{TELEGRAM_TOKEN}/"):
            return web.Response(body=self.files[request.path.rpartition("/")[2]])
        method = request.path.removeprefix(f"/bot{TELEGRAM_TOKEN}/")
        if self.is_limited(method):
            return refusal(429, "Too Many Requests: retry after 1", retry_after=1)
        result = await getattr(self, method)(**await request.json())
        return result if isinstance(result, web.Response) else web.json_response({"ok": True, "result": result})

    async def getUpdates(self, timeout, allowed_updates, offset=0):
        if self.polling:
            self.faults.append("a second poller")
            return refusal(409, "Conflict: terminated by other getUpdates request")
        self.polling, self._confirmed = True, max(offset, self._confirmed)
        try:
            while not (found := [each for each in self._updates if each["update_id"] >= self._confirmed]):
                await asyncio.sleep(0.02)
            return found[:100]
        finally:
            self.polling = False

    async def sendMessage(self, chat_id, text, reply_markup=None, **raw):
        rows = (reply_markup or {}).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if any(len(data.encode()) > 64 for data in buttons.values()):
            return refusal(400, "Bad Request: BUTTON_DATA_INVALID")
        self.shown.append(Shown(next(self.numbers), str(chat_id), text, buttons, raw))
        return {"message_id": self.shown[-1].id, "chat": {"id": int(chat_id)}}

    async def editMessageText(self, message_id, text, **_):
        if not (message := self.find(message_id)) or message.text == text:
            return refusal(400, "Bad Request: message is not modified")
        message.text, message.buttons = text, {}
        return True

    async def deleteMessage(self, chat_id, message_id):
        self.find(message_id).deleted = True
        return True

    async def sendChatAction(self, chat_id, action):
        self.typing.append(chat_id)
        return True

    async def answerCallbackQuery(self, callback_query_id, text):
        self.toasts.append(text)
        return True

    async def getFile(self, file_id):
        return {"file_path": f"documents/{file_id}"}
