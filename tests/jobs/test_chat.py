import os
import pty
import signal
import threading
from contextlib import suppress

import pytest

from nightcrew.cli import chat
from nightcrew.cli.console import Console
from nightcrew.jobs import conversations
from nightcrew.runs.tables import runs
from tests.support.crew import eventually
from tests.support.model import Say, call, error

REMIND = call("cron_create", schedule="in 1s", prompt="Say stretch", name="nudge")


class Terminal:
    def __init__(self, crew, *arguments):
        self._keys, screen = pty.openpty()
        env = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = crew.spawn("chat", *arguments, stdin=screen, stdout=screen, stderr=screen, env=env)
        os.close(screen)
        self.seen = b""
        threading.Thread(target=self._watch, daemon=True).start()
        self.shows("\x1b[?2004h")  # the prompt is reading keys

    def _watch(self):
        with suppress(OSError), os.fdopen(self._keys, "rb", 0) as screen:
            while data := screen.read(65536):
                self.seen += data

    def press(self, keys):
        os.write(self._keys, keys.encode())

    def shows(self, text):
        eventually(lambda: text.encode() in self.seen)


def test_a_chat_at_a_terminal(crew, model):
    model.says(REMIND, Say("Will do.", delay=1.5), "Time to stretch.", Say("Never.", delay=60), "Still here.")
    terminal = Terminal(crew)
    terminal.press("Remind me\rhalf a ")
    terminal.shows("cron_create(in 1s)")
    terminal.shows("Time to stretch.")
    assert model.last.of("assistant")[-1] == "Will do." and model.last.of("user")[-1].startswith("Say stretch")
    terminal.press("thought\r")
    eventually(lambda: model.last.of("user")[-1] == "half a thought")
    terminal.press("\x03")
    terminal.shows("Stopped")
    terminal.press("Hello?\r")
    terminal.shows("Still here.")
    [run] = crew.json("runs", "list")
    assert "another terminal" in crew("chat", "--resume", run["id"]).err
    terminal.press("/exit\r")
    assert terminal.process.wait(60) == 0
    assert "half a thought" in (crew.path / "chat.history").read_text()


def test_a_chat_asks_for_approval_in_place(crew, model):
    (crew.path / "personas" / "default.toml").unlink()
    model.says(
        call("shell_exec", command="sh -c 'touch one'"), "Made.", call("shell_exec", command="sh -c 'touch two'")
    )
    terminal = Terminal(crew)
    terminal.press("One\r")
    terminal.shows("[y]es")
    terminal.press("y\n")
    terminal.shows("Made.")
    terminal.press("Two\r")
    eventually(lambda: terminal.seen.count(b"[y]es") == 2)
    terminal.process.send_signal(signal.SIGINT)
    terminal.shows("Stopped")
    assert [path.name for path in crew.work.iterdir()] == ["one"]


def test_a_piped_chat_that_needs_a_person_exits_3(crew, model):
    model.says(call("ask_human", question="Which?"))
    assert crew("chat", stdin=b"Go\n").code == 3


def test_a_streamed_answer_is_shown_once(crew, model, monkeypatch):
    said = []

    class Streaming(Console):
        def stream(self, delta):
            said.append(delta)

        say = stream

    monkeypatch.setattr(chat, "Console", Streaming)
    monkeypatch.setattr(chat, "Keyboard", Streaming)
    crew("chat", stdin=b"first\nsecond\n")
    assert "".join(said).split() == ["Done.", "Done."]


def test_a_piped_chat_and_its_resumption(crew, model):
    model.says("One.", "Two.", "Three.", error(404))
    ran = crew("chat", stdin=b"\xef\xbb\xbffirst\r\n\r\nsecond")
    assert (ran.code, ran.out) == (0, "One.\nTwo.\n")
    ran = crew("chat", "--resume", crew.json("runs", "list")[0]["id"][:8], stdin=b"third\nfourth\n")
    assert (ran.code, ran.out) == (1, "Three.\n")
    assert [text.split("\n")[0] for text in model.last.of("user")] == ["first", "second", "third", "fourth"]


@pytest.mark.parametrize("pruned", [False, True])
def test_the_daemon_takes_a_chats_task_only_once_the_chat_is_closed(night, crew, model, chats, pruned):
    model.says(call("cron_create", schedule="in 1m", prompt="Say stretch", output="notify:telegram"), "Ok.", "Stretch!")
    crew("chat", stdin=b"Remind me\n")
    [run] = crew.json("runs", "list")
    with conversations.attending(crew.home, run["id"]):
        night.passes(61)
    assert len(model.requests) == 2
    if pruned:
        crew.home.db.execute(runs.delete())
    night.passes()
    assert len(model.last.of("user")) == (1 if pruned else 2)
    assert ["Stretch!" in message["text"] for message in chats.telegram] == [True]
    assert crew.json("cron", "show", "say-stretch")["last_status"] == "succeeded"


def test_help_costs_no_model_call(crew, model):
    assert "Ctrl-C stops the turn" in crew("chat", stdin=b"/help\n").err
    assert model.requests == []
