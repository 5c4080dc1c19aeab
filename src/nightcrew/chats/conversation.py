"""What a person's message does, on any service. It all happens inside the caller's transaction."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sqlalchemy import ColumnElement, RowMapping, or_, select

from nightcrew.chats import decisions, summaries
from nightcrew.chats.inbox import Inbox
from nightcrew.chats.incoming import Incoming, outside
from nightcrew.chats.service import Service
from nightcrew.chats.tables import chats
from nightcrew.delivery import outbox as box
from nightcrew.delivery.channels import Message
from nightcrew.delivery.outbox import outbox
from nightcrew.delivery.routes import Route
from nightcrew.errors import UsageError
from nightcrew.policy import approvals
from nightcrew.runs import lifecycle, records
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import UserMessage
from nightcrew.runs.origins import Person
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.text import clip
from nightcrew.units import format_time

HELP = (
    "Write to me to chat. Reply to a result to continue its run. /new starts a fresh chat, /stop ends a turn, "
    "/status says what is going on, and /jobs lists the jobs. Where your app keeps / for itself, write !new."
)
LATELY, MOST_LATELY, LATELY_SHARE = 3 * 86400, 5, 6000
_ONLY_FILES = "[Files, with no message.]"
_COMMAND = re.compile(r"(?is)(?:/|!(?=\w+[ \t]*(?:\n|$)))(start|help|new|stop|status|jobs)(?:@\w+)?(?:\s+(.*))?")


def is_command(message: Incoming) -> bool:
    return bool(_COMMAND.fullmatch(message.own_words))


@dataclass
class Conversation:
    service: Service
    inbox: Inbox
    key: str  # of this message
    message: Incoming

    def __post_init__(self) -> None:
        self.home, self.by = self.inbox.home, self.inbox.name_of(self.message.user)
        self.here = Route("notify", f"{self.inbox.channel}:{self.message.place}")
        self._of_here = chats.c.route == str(self.here)

    def is_for_us(self) -> bool:
        """In a shared place: a mention, a reply to the bot, or a thread that the bot began or has joined."""
        if self.message.addressed or self._quoted or self._thread_start:
            return True
        spoken = select(outbox.c.id).where(outbox.c.target == str(self.here)).limit(1)
        return bool(self.message.thread and (self._chat() or self.home.db.row(spoken)))

    def act(self, files: list[Blob]) -> None:
        """Raises UsageError."""
        about = self._quoted or self._thread_start
        if command := _COMMAND.fullmatch(self.message.own_words):
            self._obey(command[1].lower(), command[2], files)
        elif about and about["kind"] == "approval" and self._decide(about, files):
            return
        elif about and about["run_id"]:
            self._continue(about["run_id"], files)
        else:
            self._chat_on(files)

    def say(self, text: str) -> None:
        about = (self._quoted and self._quoted["message"]) or {"title": "nightcrew", "facts": {}}
        message = Message(lifecycle.id_for(f"{self.key} {text}"), about["title"], text, time.time(), about["facts"])
        # With the run, so that an answer to this goes where the message that it answers would have gone.
        box.post(self.home, [self.here], message, kind="reply", run_id=self._quoted["run_id"] if self._quoted else None)

    def _obey(self, command: str, rest: str | None, files: list[Blob]) -> None:
        match command:
            case "new":
                if self._thread_start and self._thread_start["run_id"]:
                    raise UsageError("This thread belongs to one run. Write outside it for a fresh chat.")
                self.home.db.execute(chats.delete().where(self._of_here))
                self._quoted = None
                if rest and self.service.has_buttons:
                    self.message = replace(self.message, text=self.message.text.split(maxsplit=1)[1])
                    self._chat_on(files)
                else:
                    self.say("The next message starts a fresh chat.")
            case "stop":
                if not (turns := self._turns()):
                    raise UsageError("Nothing is running in this chat.")
                for run_id in turns:
                    lifecycle.cancel(self.home, run_id)
            case "status":
                self.say(summaries.status(self.home, self._turns()))
            case "jobs":
                self.say(summaries.jobs(self.home))
            case _:
                self.say(HELP)

    def _turns(self) -> Sequence[str]:
        """The open turns that would answer here or, with none, in a thread of this place."""
        settings, open_roots = self.service.settings, (runs.c.status.in_(OPEN), runs.c.root == runs.c.id)
        is_default = self.here.channel[1:] == (settings.chat_id or settings.channel, None)
        names = [str(self.here), *([str(self.service.route)] if is_default else [])]
        here = runs.c.reply_to.in_(names) | runs.c.id.in_(select(chats.c.run_id).where(self._of_here))
        below = runs.c.reply_to.startswith(f"{self.here}:", autoescape=True)
        found = (self.home.db.values(select(runs.c.id).where(*open_roots, where)) for where in (here, below))
        return next(filter(None, found), [])

    def _decide(self, notice: RowMapping, files: list[Blob]) -> bool:
        """False if the notice is settled, and this is just the next message to its run."""
        buttons, words = notice["message"]["buttons"], self.message.own_words
        approval = approvals.find(self.home, notice["message"]["facts"]["approval_id"])
        if not self.service.has_buttons and (button := decisions.named(words, buttons)):
            self.say(decisions.press(self.home, button[0], by=self.by, reason=button[1]))
        elif approval.state != "pending" and not (self._quoted and approval.is_question):
            return False
        elif approval.is_question:
            self._answer(approval.id, files)
        elif self.service.has_buttons:
            raise UsageError("Use the buttons to approve or deny that call.")
        else:
            choices = ", ".join(button["label"] for button in buttons)
            again = f"Nothing was decided. Reply with one of these as your whole first line: {choices}."
            # A notice itself, since people answer the newest mail.
            repeated = Message(
                self.key, notice["message"]["title"], again, time.time(), notice["message"]["facts"], buttons
            )
            box.post(self.home, [self.here], repeated, kind="approval", run_id=notice["run_id"])
        return True

    def _answer(self, approval_id: str, files: list[Blob]) -> None:
        """What is quoted is left out of an answer. Files cannot be part of one, so they are the next message."""
        question = approvals.answer(
            self.home, approval_id, self.message.own_words or _ONLY_FILES * bool(files), by=self.by
        )
        if files:
            said = UserMessage("The files that came with my answer.", files=files)
            lifecycle.reply(self.home, question.root, said, background=True, reply_to=str(self.here))

    def _continue(self, run_id: str, files: list[Blob], lately: Sequence[str] = ()) -> None:
        asking = approvals.pending(self.home, run_id)
        if questions := [entry for entry in asking if entry.is_question]:
            return self._answer(questions[0].id, files)
        if asking:  # a typed "yes" approves nothing, and must not pass in silence
            how = "use its buttons" if self.service.has_buttons else "reply to its mail"
            self.say(f"I first need your decision on {asking[0].tool}: {how}, or /stop. Your message comes next.")
        said = UserMessage(self.message.for_the_model, [*lately], files=files)
        lifecycle.reply(self.home, run_id, said, background=True, reply_to=str(self.here))

    def _chat_on(self, files: list[Blob]) -> None:
        home, here, chat = self.home, str(self.here), self._chat()
        lately, now = self._lately(chat["told_until"] if chat else 0), time.time()
        if chat:
            home.db.execute(chats.update().where(self._of_here).values(told_until=now))
            return self._continue(chat["run_id"], files, lately)
        (workspace := home.path / "workspace").mkdir(exist_ok=True)
        prompt = "\n\n".join([self.message.for_the_model or _ONLY_FILES, *lately])
        spec = RunSpec(prompt=prompt, files=files, output=here, cwd=str(workspace), origin=Person(), chat=True)
        run = lifecycle.submit(home, spec, self.key, reply_to=here)
        home.db.execute(chats.insert(), {"route": here, "run_id": run.id, "told_until": now})

    def _lately(self, since: float) -> list[str]:
        """What jobs and other runs have sent to this place, which the person sees above their message."""
        no_chat = select(runs.c.id).where(runs.c.id == outbox.c.run_id, runs.c.spec["chat"].as_boolean().is_not(True))
        sent = select(outbox).where(
            outbox.c.created_at > max(since, time.time() - LATELY),
            outbox.c.receipt.startswith(f"{self.here.channel[1]}:", autoescape=True),
            outbox.c.part == 0,
            outbox.c.kind != "approval",
            self._by_this_bot(),
            no_chat.exists(),
        )
        found = []
        for row in reversed(self.home.db.rows(sent.order_by(outbox.c.created_at.desc()).limit(MOST_LATELY))):
            when, name = format_time(row["created_at"], self.home.zone), records.get(self.home, row["run_id"]).job
            source = f"sent to this chat at {when} by {f'the job {name}' if name else 'another run'}"
            found.append(outside(clip(row["message"]["text"], LATELY_SHARE), source))
        return found

    def _chat(self) -> RowMapping | None:
        return self.home.db.row(select(chats).where(self._of_here))

    @cached_property
    def _quoted(self) -> RowMapping | None:
        return self._delivery(self.message.reply_to)

    @cached_property
    def _thread_start(self) -> RowMapping | None:
        return self._delivery(self.message.thread)

    def _delivery(self, receipt: str | None) -> RowMapping | None:
        """The first part of the message of ours that has this receipt."""
        sent = select(outbox.c.id).where(outbox.c.receipt == receipt)
        first = select(outbox).where(outbox.c.id.in_(sent), outbox.c.part == 0, self._by_this_bot())
        return self.home.db.row(first) if receipt else None

    def _by_this_bot(self) -> ColumnElement[bool]:
        """Each bot may count its messages by itself, so a receipt alone could be another bot's."""
        return or_(*(box.on_channel(outbox.c.target, name) for name in self.service.channels()))
