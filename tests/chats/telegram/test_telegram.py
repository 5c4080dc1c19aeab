import threading

import pytest

from tests.support.chats import TELEGRAM_TOKEN, Chats, telegram_error
from tests.support.crew import Crew, eventually
from tests.support.http import Response
from tests.support.model import Say, call, error

OWNER, STRANGER = 7, 8


class Bot(Chats):
    """Keeps an update until a later offset confirms it, and refuses a second poller."""

    def __init__(self):
        super().__init__()
        self.updates, self.toasts, self.conflicts = [], [], 0
        self.forgetful = False  # as if no confirmation ever reached it
        self._polling = threading.Lock()

    def handle(self, request):
        method = request.path.removeprefix(f"/bot{TELEGRAM_TOKEN}/")
        if method == "getUpdates":
            return self._updates(0 if self.forgetful else request.json.get("offset", 0))
        if method == "answerCallbackQuery":
            self.toasts.append(request.json["text"])
        if method in ("answerCallbackQuery", "editMessageReplyMarkup"):
            return Response(body={"ok": True, "result": True})
        for row in request.json.get("reply_markup", {}).get("inline_keyboard", []):
            if any(len(button["callback_data"].encode()) > 64 for button in row):
                return telegram_error(400, "Bad Request: BUTTON_DATA_INVALID")
        return super().handle(request)

    def _updates(self, offset):
        if not self._polling.acquire(blocking=False):
            self.conflicts += 1
            return telegram_error(409, "Conflict: terminated by other getUpdates request")
        self.stopped.wait(0.3)
        self._polling.release()
        return Response(body={"ok": True, "result": [u for u in self.updates if u["update_id"] >= offset]})

    def write(self, text, user=OWNER, quoting=None):
        message = {"message_id": 900 + len(self.updates), "from": {"id": user}, "chat": {"id": 77}, "text": text}
        self._add(message=message | ({"reply_to_message": {"message_id": quoting}} if quoting else {}))

    def press(self, label, user=OWNER):
        notice = eventually(lambda: [message for message in self.telegram if "reply_markup" in message])[-1]
        [data] = [b["callback_data"] for b in notice["reply_markup"]["inline_keyboard"][0] if b["text"] == label]
        shown = len(self.toasts)
        self._add(
            callback_query={
                "id": "1",
                "from": {"id": user},
                "data": data,
                "message": {"message_id": 1, "chat": {"id": 77}},
            }
        )
        return eventually(lambda: self.toasts[shown:])[0]

    def said(self, text):
        """The id of the message that holds this, once there is one."""
        return eventually(lambda: [n for n, message in enumerate(self.telegram, 1) if text in message["text"]])[-1]

    def _add(self, **update):
        self.updates.append({"update_id": 100 + len(self.updates), **update})


@pytest.fixture
def bot(crew):
    with Bot() as server:
        crew.configure(channels={"telegram": server.channels["telegram"] | {"allowed_users": [OWNER]}})
        yield server


def test_a_plain_message_chats_and_only_allowed_users_are_heard(crew, model, bot):
    model.says(lambda asked: error(401) if "fail" in asked.of("user")[-1] else f"Heard {len(asked.of('user'))}.")
    crew.daemon()
    bot.write("Let me in", user=STRANGER)
    bot.write("")  # as when a message is pinned
    bot.write("Hello")
    bot.said("Heard 1.")
    bot.write("And more")
    bot.said("Heard 2.")
    bot.write("/new")
    bot.write("Now fail")
    bot.said("That failed")
    assert [asked.of("user")[-1].splitlines()[0] for asked in model.requests] == ["Hello", "And more", "Now fail"]
    assert (len(model.last.of("user")), len(bot.telegram)) == (1, 4)


def test_a_reply_continues_that_run_once_across_restarts(crew, model, bot):
    bot.forgetful = True
    model.says("The report.", "The details.", "Hello again.", Say("Too late.", delay=600))
    run = crew.json("run", "Report", "--output", "notify:telegram")
    first = crew.daemon()
    bot.write("Tell me more", quoting=bot.said("The report."))
    bot.said("The details.")
    first.kill()
    first.wait()
    crew.daemon()
    bot.write("Something else")
    bot.said("Hello again.")
    assert crew.json("runs", "show", run["id"])["output"] == "The details."
    assert (len(model.requests), len(bot.telegram)) == (3, 3)
    model.says("For the terminal.", Say("Too late.", delay=600))
    assert crew("runs", "reply", run["id"], "And you?").out.strip() == "For the terminal."
    assert len(crew.json("runs", "show", run["id"])["deliveries"]) == 2
    bot.write("Go on for long", quoting=bot.said("The details."))
    bot.write("/stop")
    bot.said("Stopped.")
    bot.write("/stop")
    bot.said("Nothing is running")


def test_doctor_says_that_a_name_is_no_user_id(crew, bot):
    crew.configure(channels={"telegram": bot.channels["telegram"] | {"allowed_users": ["@me"]}})
    assert "'@me' in allowed_users is no numeric id" in crew("doctor").out


def test_approvals_and_questions_arrive_with_buttons(crew, model, bot):
    (crew.path / "personas/default.toml").unlink()
    crew.configure(approvals={"notify": "notify:telegram"})
    steps = call("shell_exec", command="touch .made"), call("ask_human", question="Colour?", options=["Red", "Blue"])
    model.follows(*steps, call("ask_human", question="Why so?"), "Done.")
    crew.daemon()
    crew("run", "Go", "--detach")
    assert "not allowed" in bot.press("Approve", user=STRANGER)
    assert not (crew.work / ".made").exists()
    assert bot.press("Approve") == "Approved."
    bot.said("Colour?")
    assert bot.press("Blue") == "Answered: Blue"
    assert "already" in bot.press("Red")
    bot.write("It is calm", quoting=bot.said("Why so?"))
    crew.run_with("succeeded")
    assert model.last.results[1:] == ["Blue", "It is calm"]


def test_a_chat_asks_for_approval_in_that_chat(crew, model, bot):
    (crew.path / "personas/default.toml").unlink()
    model.follows(call("write_file", path="notes.md", content="x"), call("shell_exec", command="rm notes.md"), "Kept.")
    crew.daemon()
    bot.write("Tidy up")
    bot.said("rm notes.md")
    bot.write("yes")
    bot.said("use its buttons")
    assert bot.press("Deny") == "Denied."
    bot.said("Kept.")
    assert (crew.path / "workspace/notes.md").exists()


def test_one_daemon_of_a_cluster_polls_and_another_takes_over(crew, model, bot, postgres, tmp_path):
    crew.configure(database_url=postgres.new_database(), daemon={"dead_after": "4s"})
    other = Crew(tmp_path / "other", model.url)
    other.configure(**crew.config)
    try:
        first = other.daemon()
        bot.write("/help")
        bot.said("Write to me")
        crew.daemon()
        bot.write("/new")
        bot.said("The next message")
        first.kill()
        bot.write("Hello")
        bot.said("Done.")
    finally:
        other.close()
    assert (bot.conflicts, len(bot.telegram)) == (0, 3)
