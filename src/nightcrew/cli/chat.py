"""`chat`: one run, which takes the person's messages and its own due tasks in turn."""

import asyncio
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from nightcrew.app import open_home
from nightcrew.cli.asking import ask_pending
from nightcrew.cli.common import tell
from nightcrew.cli.console import Console, Keyboard
from nightcrew.cli.options import OUTPUT, RUN_OPTIONS, taking
from nightcrew.cli.watch import Typewriter, progress_lines, status_in_words
from nightcrew.config.fields import parse
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import conversations, jobs, timer
from nightcrew.models import catalog
from nightcrew.runs import handover, journal, lifecycle, owners, records
from nightcrew.runs.entries import Entry, ModelReply, TurnEnd, UserMessage, every
from nightcrew.runs.follow import Follower, Words
from nightcrew.runs.origins import Person
from nightcrew.runs.records import Run
from nightcrew.runs.scopes import Foreground
from nightcrew.runs.spec import RunSpec
from nightcrew.units import format_cost

POLL = 0.2
TURNS_SHOWN = 10


@taking(OUTPUT, RUN_OPTIONS)
def chat(
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this chat, or any other run.")] = None,
    **options: Any,
) -> None:
    """Talk with the agent. Ctrl-C stops a turn, and Ctrl-D leaves. From a pipe, each line is a message."""
    home = open_home()
    if resume and options:
        raise UsageError("A chat keeps the options that it began with. Give --resume alone.")
    if resume:
        run = conversations.adopt(home, records.find(home, resume))
        run_id, spec = run.id, run.spec
    else:
        run_id = os.urandom(8).hex()
        spec = parse(RunSpec, {"cwd": str(Path.cwd()), "origin": Person(), "chat": True, **options})
        catalog.require_a_model(home, lifecycle.admit(home, spec.but(prompt="?")))
    talk = Chat(home, run_id, spec, Keyboard(home.path / "chat.history") if _at_a_terminal() else Console())
    with conversations.attending(home, run_id):
        try:
            asyncio.run(talk.hold())
        finally:
            talk.say_goodbye()
    raise typer.Exit(talk.exit_code)


def _at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


class Chat:
    """What it shows comes from the journal, so a turn that another process works on appears as well."""

    def __init__(self, home: Home, run_id: str, spec: RunSpec, console: Console) -> None:
        self._home, self._id, self._spec, self._console = home, run_id, spec, console
        self._at_keyboard = isinstance(console, Keyboard)
        self._follower: Follower | None = None  # once the run exists
        self._typewriter = Typewriter(console.stream)
        self._typed: str | None = None  # the message that is on the screen already
        self._told_of_wait = 0  # the epoch at which it last said that the run waits
        self._asked = 0, 0
        self.exit_code = 0

    async def hold(self) -> None:
        if self._run():
            self._recall()
        async with self._console.listening(self._stop_turn):
            while True:
                self._catch_up()
                run = self._run()
                self._console.busy = bool(run and not run.finished)
                if run and not run.finished:
                    if not await self._advance(run):
                        return
                elif self._console.messages:
                    self._send(self._console.messages.popleft(), run)
                elif self._console.closed:
                    return
                else:
                    # Only between turns: a task that comes due during one stays due, so Ctrl-C cannot lose it.
                    timer.tick(self._home, self._id)
                    await self._console.wait(POLL)

    def say_goodbye(self) -> None:
        if not (run := self._run()):
            return
        tell(f"Go on with `nightcrew chat --resume {run.id}` ({format_cost(run.cost)} so far).")
        tasks = jobs.where(self._home, jobs.jobs.c.conversation == run.id, jobs.jobs.c.status == "active")
        if tasks and not owners.daemon_runs(self._home):
            names = ", ".join(task.name for task in tasks)
            tell(f"No daemon is running, so its tasks wait ({names}). See `nightcrew daemon start`.", "yellow")

    async def _advance(self, run: Run) -> bool:
        """Work on the open turn, or wait for whoever does. False if it needs a person who has left."""
        if run.status in ("queued", "interrupted") or (
            run.status == "waiting" and (run.is_due or await self._ask(run))
        ):
            await handover.host(Foreground(self._home, run.id, self._at_keyboard, patience=POLL), self._catch_up)
            return True
        if run.waits_for_person and self._console.closed:
            self.exit_code = 3
            return False
        lifecycle.reap(self._home)
        await asyncio.sleep(POLL)
        return True

    async def _ask(self, run: Run) -> bool:
        """Whether the person has settled something. They are asked between lines, and again when they send one."""
        console = self._console
        occasion = run.epoch, len(console.messages)
        if run.waits_for_person and isinstance(console, Keyboard) and not console.is_typing and self._asked != occasion:
            self._asked = occasion
            return await console.step_aside(partial(ask_pending, self._home, run.id), self._stop_turn)
        if self._told_of_wait != run.epoch:
            self._told_of_wait = run.epoch
            console.tell(run.error or "It is waiting.", "yellow")
        return False

    def _send(self, text: str, run: Run | None) -> None:
        self._typed = self._home.env.mask(text)
        try:
            if run:
                lifecycle.reply(self._home, run.id, text, background=False)
            else:
                lifecycle.submit(self._home, self._spec.but(prompt=text), background=False, id=self._id)
                self._follow_from(0)
        except UsageError as error:
            self._console.tell(f"Error: {error}", "red")
            self.exit_code = error.exit_code

    def _stop_turn(self) -> None:
        with suppress(UsageError):  # it has just ended by itself
            lifecycle.cancel(self._home, self._id)

    def _run(self) -> Run | None:
        return records.get_or_none(self._home, self._id)

    def _recall(self) -> None:
        """A person sees the last turns again. A pipe gets only what is new."""
        lifecycle.reap(self._home)
        entries = journal.read(self._home, self._id)
        starts = [message.seq - 1 for message in every(UserMessage, entries)][-TURNS_SHOWN:]
        self._follow_from(min(starts, default=0) if self._at_keyboard else len(entries))

    def _follow_from(self, seq: int) -> None:
        self._follower = Follower(self._home, self._id, seq, words=self._at_keyboard, subagents=True)

    def _catch_up(self) -> None:
        for run_id, news in self._follower.read() if self._follower else ():
            if isinstance(news, Words):
                self._typewriter.words(news)
            elif run_id == self._id:
                self._show(news)
            elif isinstance(news, ModelReply):
                for line in progress_lines(news):
                    self._console.tell(f"  [{run_id[:8]}] {line}")

    def _show(self, entry: Entry) -> None:
        console = self._console
        match entry:
            case UserMessage() if entry.text != self._typed:
                console.tell(f"{'⏰' if entry.job else '>'} {entry.text}", "cyan")
            case ModelReply() if entry.text.strip() and self._at_keyboard:
                self._typewriter.reply(entry.text)
            case ModelReply() if entry.text.strip():
                console.say(entry.text.strip())
            case TurnEnd():
                self._end_turn(entry)
        for line in progress_lines(entry):
            self._typewriter.end_line()
            console.tell(line)

    def _end_turn(self, end: TurnEnd) -> None:
        self._typewriter.end_line()
        self._typed = None
        if end.status != "succeeded":
            ending = "Stopped" if end.status == "cancelled" else status_in_words(end.status, end.reason)
            self._console.tell(": ".join(filter(None, [ending, end.error])), "red")
        if end.status == "failed" and not self._at_keyboard:
            self.exit_code = 1
