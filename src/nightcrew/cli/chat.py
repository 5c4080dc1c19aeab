"""`chat`: one run, which takes the person's messages and its own due tasks in turn."""

import asyncio
import os
import sys
import time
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
from nightcrew.cli.watch import progress_lines, status_in_words
from nightcrew.config.fields import parse
from nightcrew.delivery.foreground import drive_and_deliver
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.models import catalog
from nightcrew.policy import notices
from nightcrew.runs import journal, lifecycle, owners, records
from nightcrew.runs.journal import Event
from nightcrew.runs.records import Run
from nightcrew.runs.session import Observer
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.runs.worker import Worker
from nightcrew.schedule import conversations, jobs, timer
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
        spec = parse(RunSpec, {"cwd": str(Path.cwd()), "by_person": True, **options}).noting(conversations.NOTE, {})
        catalog.require_a_model(home, lifecycle.admit(home, spec.but(prompt="?")))
    talk = Chat(home, run_id, spec, Keyboard(home.path / "chat.history") if _at_a_terminal() else Console())
    with conversations.attending(home, run_id):
        try:
            asyncio.run(talk.hold())
        finally:
            talk.take_leave()
    raise typer.Exit(talk.exit_code)


def _at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


class Chat(Observer):
    """What it shows comes from the journal, so a turn that another process works on appears as well."""

    def __init__(self, home: Home, run_id: str, spec: RunSpec, console: Console) -> None:
        self._home, self._id, self._spec, self._console = home, run_id, spec, console
        self._worker = Worker(home, background=False, observer=self)
        self._shown = 0  # the journal, up to this event
        self._typed: str | None = None  # the message that is on the screen already
        self._streamed = False
        self._told_of_wait = 0  # the epoch at which it last said that the run waits
        self._asked = 0, 0
        self.exit_code = 0

    async def hold(self) -> None:
        notices.attended.set(isinstance(self._console, Keyboard))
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

    def take_leave(self) -> None:
        if not (run := self._run()):
            return
        tell(f"Go on with `nightcrew chat --resume {run.id}` ({format_cost(run.cost)} so far).")
        tasks = jobs.where(self._home, jobs.jobs.c.conversation == run.id, jobs.jobs.c.status == "active")
        if tasks and not owners.daemon_runs(self._home):
            names = ", ".join(task.name for task in tasks)
            tell(f"No daemon is running, so its tasks wait ({names}). See `nightcrew daemon start`.", "yellow")

    def streams(self, run: Run) -> bool:
        return run.id == self._id and isinstance(self._console, Keyboard)

    def text(self, run: Run, delta: str) -> None:
        if delta and not self._streamed:
            self._catch_up()
            self._streamed = True
        self._console.stream(delta)

    def event(self, run: Run, event: Event) -> None:
        if run.id == self._id:
            self._catch_up()
        elif event.kind == "model":
            for line in progress_lines(event):
                self._console.tell(f"  [{run.id[:8]}] {line}")

    async def _advance(self, run: Run) -> bool:
        """Work on the open turn, or wait for whoever does. False if it needs a person who has left."""
        is_due = run.wake_at is not None and run.wake_at <= time.time()
        if run.status in ("queued", "interrupted") or (run.status == "waiting" and (is_due or await self._ask(run))):
            await drive_and_deliver(self._worker, run.id, patience=POLL)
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
        except UsageError as error:
            self._console.tell(f"Error: {error}", "red")
            self.exit_code = error.exit_code

    def _stop_turn(self) -> None:
        with suppress(UsageError):  # it has just ended by itself
            lifecycle.cancel(self._home, self._id)

    def _run(self) -> Run | None:
        return next(iter(records.newest(self._home, runs.c.id == self._id)), None)

    def _recall(self) -> None:
        """A person sees the last turns again. A pipe gets only what is new."""
        lifecycle.reap(self._home)
        events = journal.read(self._home, self._id)
        if isinstance(self._console, Keyboard):
            starts = [event.seq - 1 for event in events if event.kind == "user"][-TURNS_SHOWN:]
            self._shown = min(starts, default=0)
        else:
            self._shown = len(events)

    def _catch_up(self) -> None:
        for event in journal.read(self._home, self._id, self._shown):
            self._shown = event.seq
            self._show(event)

    def _show(self, event: Event) -> None:
        console, data = self._console, event.data
        if self._streamed:
            console.end_stream()
        if event.kind == "user" and data["text"] != self._typed:
            console.tell(f"{'⏰' if 'job' in data else '>'} {data['text']}", "cyan")
        elif event.kind == "model" and data["text"].strip() and not self._streamed:
            console.say(data["text"].strip())
        elif event.kind == "end":
            self._typed = None
            if data["status"] != "succeeded":
                ending = "Stopped" if data["status"] == "cancelled" else status_in_words(data["status"], data["reason"])
                console.tell(": ".join(filter(None, [ending, data["error"]])), "red")
            if data["status"] == "failed" and not isinstance(console, Keyboard):
                self.exit_code = 1
        self._streamed &= event.kind not in ("model", "end")
        for line in progress_lines(event):
            console.tell(line)
