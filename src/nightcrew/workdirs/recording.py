"""Recording what each changing call does to the workdir."""

import asyncio
import os
import posixpath
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.runs.entries import FilesChanged, NotRecorded, every
from nightcrew.runs.session import Call, Session
from nightcrew.runs.spec import this_machine
from nightcrew.text import one_line
from nightcrew.workdirs import changes, git
from nightcrew.workdirs.changes import Change
from nightcrew.workdirs.checkpoints import Checkpoint, Folder, TooLargeError, kept_for

ONLY_FILE_TOOLS = "so only file-tool edits are recorded."
MOVED_HEAD = "It made commits or switched branches, which undo does not take back. See `git reflog`."


class Recorder:
    def __init__(self, session: Session, workdir: Path) -> None:
        self._session, self._workdir = session, workdir
        self._folder: Folder | None = None
        self._top = git.top_of(workdir)

    @asynccontextmanager
    async def around(self, call: Call) -> AsyncIterator[None]:
        began, file = time.time(), self._file_of(call)
        head = self._top and git.head_mark(self._top)
        before = await self._take(file, Folder.before)
        unread = set(self._folder.unread) if self._folder else set()
        if call.name == SHELL and call.args.get("background"):
            self._say("What a background command changed between calls is not recorded.")
        try:
            yield
        finally:
            if before is not None and (after := await self._take(file, Folder.after)) is not None:
                await self._write(changes.between(before, after), began, unread)
            if self._top and git.head_mark(self._top) != head:
                self._say(MOVED_HEAD)

    def close(self) -> None:
        if self._folder:
            self._folder.close()

    def _file_of(self, call: Call) -> Path | None:
        """The one file that a call writes, if it is known. In a container an absolute path names another file."""
        if call.name not in WRITES:
            return None
        path = str(call.args["path"])
        if "\0" in path or (path.startswith(("/", "~")) and self._session.spec.backend not in ("local", "auto")):
            return None
        return Path(os.path.realpath(self._workdir / posixpath.expanduser(path)))

    async def _take(self, file: Path | None, of_all: Callable[[Folder], Checkpoint]) -> Checkpoint | None:
        """A checkpoint that cannot be taken does not stop the run."""
        if not file and Path.home().resolve().is_relative_to(self._workdir):
            self._say(f"The workdir is your home folder or holds it, {ONLY_FILE_TOOLS}")
            return None

        def take() -> Checkpoint:
            folder = self._folder = self._folder or Folder(self._session.home, self._workdir)
            return folder.of_files(map(str, (file, *file.parents))) if file else of_all(folder)

        try:
            return await asyncio.to_thread(take)
        except TooLargeError as error:
            self._say(f"{error}, {ONLY_FILE_TOOLS}")
        except OSError as error:
            self._say(f"Some changes could not be recorded: {error.strerror}.")
        return None

    async def _write(self, found: list[Change], began: float, unread: set[str]) -> None:
        assert self._folder
        session, workdir = self._session, str(self._workdir)
        if unread := unread | self._folder.unread:
            found = [change for change in found if unread.isdisjoint(map(str, Path(change.path, "x").parents))]
        if not found:
            return None
        versions = [version for change in found for version in (change.before, change.after)]
        try:
            await asyncio.to_thread(self._folder.keep, versions, kept_for(session.home, session.run.id))
        except OSError as error:
            return self._say(f"Some changes could not be recorded: {error.strerror}.")
        listing = session.journal.attach(changes.pack(found), "application/json", "changes")
        session.journal.add(FilesChanged(in_words(found, workdir), workdir, this_machine(), began, listing))
        await session.journal.commit_with_others()

    def _say(self, text: str) -> None:
        if all(said.text != text for said in every(NotRecorded, self._session.journal.entries)):
            self._session.journal.add(NotRecorded(text))


def in_words(found: list[Change], workdir: str, verb: str = "Changed") -> str:
    names = [change.name(workdir) for change in [each for each in found if not each.is_folder] or found]
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return f"{verb} {one_line(', '.join(names[:3]), 200)}{more}."
