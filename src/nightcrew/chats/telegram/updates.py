"""What a press or a message from Telegram does. It all happens inside the caller's transaction."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import RowMapping, select

from nightcrew.chats.telegram.tables import chats
from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle
from nightcrew.runs.origins import Person
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

HELP = "Write to me to chat. Reply to a result to continue its run. /new starts a fresh chat, and /stop ends a turn."
MEDIA = {"photo", "voice", "audio", "video", "video_note", "document", "sticker", "location", "contact"}


@dataclass(frozen=True)
class Sender:
    channel: str
    user: str
    key: str  # of this update

    @property
    def name(self) -> str:
        return f"telegram:{self.user}"


def press(home: Home, sender: Sender, data: str) -> str:
    """Returns what to show. Raises UsageError."""
    match data.split(":"):
        case ["approve" | "always" as verb, approval_id]:
            approvals.approve(home, approval_id, by=sender.name, always=verb == "always")
            return "Approved." if verb == "approve" else "Approved, from now on too."
        case ["deny", approval_id]:
            approvals.deny(home, approval_id, by=sender.name)
            return "Denied."
        case ["answer", approval_id, index]:
            options = {str(at): option for at, option in enumerate(approvals.find(home, approval_id).options)}
            if index in options:
                approvals.answer(home, approval_id, options[index], by=sender.name)
                return f"Answered: {options[index]}"
    raise UsageError("That button is not one of nightcrew's.")


def hear(home: Home, sender: Sender, message: dict[str, Any]) -> None:
    """Raises UsageError."""
    here, text = route_of(sender, message), message.get("text", "")
    current = home.db.value(select(chats.c.run_id).where(chats.c.route == str(here)))
    command = text.partition(" ")[0].partition("@")[0]
    if not text.strip():
        if MEDIA & message.keys():
            raise UsageError("I can read only text.")
        return  # a pin, a new member or a new topic also comes as a message
    if command in ("/start", "/help"):
        say(home, sender, here, HELP)
    elif command == "/new":
        home.db.execute(chats.delete().where(chats.c.route == str(here)))
        say(home, sender, here, "The next message starts a fresh chat.")
    elif command == "/stop":
        _stop(home, sender, here)
    elif quoted := _delivery_quoted(home, sender, message):
        _reply(home, sender, quoted, text)
    elif current:
        _continue(home, sender, current, text, str(here))
    else:
        _start_chat(home, sender, here, text)


def say(home: Home, sender: Sender, to: Route, text: str) -> None:
    message = Message(sender.key, "nightcrew", text, time.time())
    outbox.post(home, [to], message, kind="reply", run_id=None)


def route_of(sender: Sender, message: dict[str, Any]) -> Route:
    topic = f":{message['message_thread_id']}" if message.get("is_topic_message") else ""
    return Route("notify", f"{sender.channel}:{message['chat']['id']}{topic}")


def _stop(home: Home, sender: Sender, here: Route) -> None:
    """End each turn that would answer here: the chat's, and those that a reply began."""
    is_default = here.channel[1:] == (home.config.channels[sender.channel].chat_id, None)
    names = [str(here), *([str(Route("notify", sender.channel))] if is_default else [])]
    answers_here = runs.c.reply_to.in_(names) | runs.c.id.in_(select(chats.c.run_id).where(chats.c.route == str(here)))
    turns = home.db.values(select(runs.c.id).where(runs.c.status.in_(OPEN), runs.c.root == runs.c.id, answers_here))
    if not turns:
        raise UsageError("Nothing is running in this chat.")
    for run_id in turns:
        lifecycle.cancel(home, run_id)


def _delivery_quoted(home: Home, sender: Sender, message: dict[str, Any]) -> RowMapping | None:
    """The first part of what this message replies to, if that was about a run."""
    if not (quoted := message.get("reply_to_message")):
        return None
    box = outbox.outbox
    sent = select(box.c.id).where(box.c.receipt == f"{message['chat']['id']}:{quoted['message_id']}")
    rows = home.db.rows(select(box).where(box.c.id.in_(sent), box.c.part == 0, box.c.run_id.is_not(None)))
    # Each bot counts its messages by itself, so a receipt alone could be another bot's.
    return next((row for row in rows if Route.of(row["target"]).channel[0] == sender.channel), None)


def _reply(home: Home, sender: Sender, quoted: RowMapping, text: str) -> None:
    if quoted["kind"] != "approval":
        return _continue(home, sender, quoted["run_id"], text, quoted["target"])
    approval = approvals.find(home, quoted["message"]["facts"]["approval_id"])
    if not approval.is_question:
        raise UsageError("Use the buttons to approve or deny that call.")
    approvals.answer(home, approval.id, text, by=sender.name)


def _continue(home: Home, sender: Sender, run_id: str, text: str, route: str) -> None:
    asking = approvals.pending(home, run_id)
    if questions := [entry for entry in asking if entry.is_question]:
        approvals.answer(home, questions[0].id, text, by=sender.name)
        return
    if asking:  # a typed "yes" approves nothing, and must not pass in silence
        notice = f"I first need your decision on {asking[0].tool}: use its buttons, or /stop. Your message comes next."
        say(home, sender, Route.of(route), notice)
    lifecycle.reply(home, run_id, text, background=True, reply_to=route)


def _start_chat(home: Home, sender: Sender, here: Route, text: str) -> None:
    (workspace := home.path / "workspace").mkdir(exist_ok=True)
    spec = RunSpec(prompt=text, output=str(here), cwd=str(workspace), origin=Person(), chat=True)
    run = lifecycle.submit(home, spec, sender.key, reply_to=str(here))
    home.db.execute(chats.insert(), {"route": str(here), "run_id": run.id})
