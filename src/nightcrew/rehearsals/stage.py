"""What becomes of each call in a rehearsal: it runs in the throwaway copy, is only recorded, or is refused."""

import asyncio
import os
import posixpath
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from nightcrew.backends.local import EVERY_COMMAND
from nightcrew.backends.walls import enclosure
from nightcrew.backends.walls.plan import Walls
from nightcrew.errors import NightcrewError
from nightcrew.jobs import jobs
from nightcrew.policy import approvals, containment
from nightcrew.policy.acts import SHELL, WRITES, FileUse
from nightcrew.policy.decision import Verdict, line_changes, subject_of
from nightcrew.policy.gate import DeniedError, NotDoneError
from nightcrew.rehearsals.layer import Layer
from nightcrew.rehearsals.options import options_for
from nightcrew.runs.entries import CallRecorded, FilesChanged, NoWall, WouldAsk, every
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.outcome import Failed, Outcome
from nightcrew.runs.session import Call, Session
from nightcrew.runs.spec import this_machine
from nightcrew.text import one_line
from nightcrew.workdirs import changes
from nightcrew.workdirs.checkpoints import kept_for
from nightcrew.workdirs.feature import changes_something
from nightcrew.workdirs.recording import in_words

REHEARSED_TOO = ("spawn_subagent", "report_failure")  # all that they change is runs of this rehearsal
RECORDED = "This is a rehearsal, so the call was recorded and not done. Go on as if it had worked."
UNANSWERED = "This is a rehearsal, so nobody is asked. Go on with your best guess, and say what you assumed."


class Stage:
    def __init__(self, session: Session) -> None:
        self._session, self._asked = session, Walls.of(session.spec)
        self._layer = Layer(session.home, session.run.root, self._asked.workdir)
        self._backend = containment.local_backend(session)
        self._no_copy: str | None = None

    async def open(self) -> None:
        """Gates and sources come first. They are the user's own way to the input, so they keep network and keys."""
        slot, lines = self._session.spec.origin, []
        if isinstance(slot, JobSlot) and not self._session.begun:
            job = jobs.get(self._session.home, slot.job)
            kind, _, command = str(job and job.spec.watch).partition(":")
            lines = [line for line in (slot.when, slot.when_changed, kind == "lines" and command) if line]
        changing = next(filter(line_changes, lines), None)
        if not await self._enter(to_change=bool(changing), for_input=bool(lines)):
            raise Failed("gate", f"`{changing}` may change something, so it was not run. {self._no_copy}")

    async def __call__(self, call: Call, asks: Verdict | None) -> None:
        """Stands where a person would be asked. Returns if the call is to run."""
        session, journal = self._session, self._session.journal
        subject = subject_of(session, call.name, call.args)
        shown = f"{call.name}({one_line(subject, 200)})"
        if call.name == approvals.QUESTION:
            journal.add(WouldAsk(f"Would ask you: {one_line(subject, 200)}", call.name, subject, "It is a question."))
            raise NotDoneError(UNANSWERED)
        tool = session.tools.get(call.name)
        reads = tool is None or tool.effect == "read"
        if asks:
            options = await options_for(call, asks)
            journal.add(WouldAsk(f"Would ask about {shown}.", call.name, subject, asks.why, options))
            reveals = asks.leaks or any(isinstance(act, FileUse) and not act.changes for act in asks.asking)
            if reads or reveals or call.args.get("outside"):
                raise DeniedError(f"Not run: this needs a person's approval, and a rehearsal asks nobody. {asks.why}")
        in_the_copy = self._works_on_the_copy(call)
        if reads or call.name in REHEARSED_TOO or (call.name == SHELL and not changes_something(call)):
            await self._enter(to_change=False)
        elif not in_the_copy or not await self._enter(to_change=True):
            journal.add(CallRecorded(f"Recorded, and not done: {shown}", call.name, call.args))
            raise NotDoneError(f"{RECORDED} {self._no_copy}" if in_the_copy else RECORDED)

    def _works_on_the_copy(self, call: Call) -> bool:
        if call.name in WRITES and self._backend:
            path = self._asked.workdir / posixpath.expanduser(str(call.args["path"]).replace("\0", ""))
            real = Path(os.path.realpath(path))
            return real.is_relative_to(self._asked.workdir) or real.is_relative_to(self._layer.path)
        moves = self._session.spec.backend == "auto" and call.args.get("needs")
        return call.name in (SHELL, *WRITES) and not moves

    @asynccontextmanager
    async def around_script(self, call: Call) -> AsyncIterator[None]:
        """A script passes no gate of policy."""
        if call.key == "script" and not await self._enter(to_change=changes_something(call)):
            raise Outcome("skipped", "backend", f"The script was not run. {self._no_copy}")
        yield

    async def before_check(self) -> None:
        session = self._session
        if not await self._enter(to_change=bool(session.spec.check) and line_changes(str(session.spec.check))):
            session.journal.note(f"The check `{session.spec.check}` was not run.")
            session.spec = session.spec.but(check=None)

    async def _enter(self, *, to_change: bool, for_input: bool = False) -> bool:
        """Put up the walls for what runs next. The workdir is copied at the first change. False if it cannot be."""
        if to_change and not self._no_copy:
            self._no_copy = await self._copy()
        wall = await asyncio.to_thread(enclosure.kind, self._session.home)
        if self._backend and wall:
            workdir, read = self._asked.workdir, (Path("/"),) if for_input else self._asked.read
            walls = Walls(workdir, read, read_only=True, search=(workdir,))
            if self._layer.exists and not self._no_copy:
                walls = replace(self._in_the_copy(), read=(*read, *self._moved(read)), online=for_input)
            self._backend.walls[EVERY_COMMAND] = walls
        if to_change and self._no_copy and not every(NoWall, self._session.journal.entries):
            self._session.journal.add(NoWall(f"No changing command or edit was run. {self._no_copy}"))
        return not (to_change and self._no_copy)

    def _in_the_copy(self) -> Walls:
        return Walls(self._layer.path, shown_at=self._asked.workdir, search=(self._asked.workdir,))

    def _moved(self, paths: tuple[Path, ...]) -> list[Path]:
        top = self._asked.workdir
        return [self._layer.path / path.relative_to(top) for path in paths if path.is_relative_to(top)]

    async def _copy(self) -> str | None:
        """Why there is none, if there is none."""
        if not self._backend:
            return f"A rehearsal has walls only on the backend local, and this is {self._session.spec.backend}."
        if self._layer.exists:
            return None
        if Path.home().resolve().is_relative_to(self._asked.workdir):
            return f"The workdir {self._asked.workdir} holds your whole home. Give another --workdir."
        if why := await asyncio.to_thread(self._backend.enclosure.shortfall, self._in_the_copy()):
            return why
        try:
            await asyncio.to_thread(self._layer.make, self._asked.read)
        except NightcrewError as error:
            return str(error)
        return None

    async def close(self) -> None:
        """Record how the copy differs, and throw it away."""
        session, layer, began = self._session, self._layer, time.time()
        try:
            if layer.exists and (
                found := await asyncio.to_thread(layer.changes, kept_for(session.home, session.run.id))
            ):
                listing = session.journal.attach(changes.pack(found), "application/json", "changes")
                workdir = str(layer.original)
                said = in_words(found, workdir, "Would change")
                session.journal.add(FilesChanged(said, workdir, this_machine(), began, listing))
        except OSError as error:
            raise NightcrewError(f"The copy cannot be compared with the workdir: {error.strerror}.") from None
        finally:
            await asyncio.to_thread(shutil.rmtree, layer.folder, ignore_errors=True)
