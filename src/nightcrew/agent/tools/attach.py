"""Sending files with the result."""

from collections.abc import Sequence
from typing import Any

from nightcrew.backends import shell
from nightcrew.backends.base import backend_of
from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import NightcrewError, StoreError
from nightcrew.home import Home
from nightcrew.policy import gate
from nightcrew.runs import attachments
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import FileAttached, TurnEnd, every
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.feature import Feature
from nightcrew.runs.origins import JobSlot, Peer
from nightcrew.runs.session import Call, Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import tool


@tool("read")
async def attach_file(call: Call, path: str) -> str:
    """Send a file with the result."""
    file = await _attach(call.session, path)
    return f"A copy of {file.name} ({file.size:,} bytes) goes with your result."


async def _attach(session: Session, path: str) -> Blob:
    return attachments.attach(session, await shell.read_large(backend_of(session), path, SIZE_LIMIT), path)


class Attachments(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return () if isinstance(spec.origin, Peer) else (attach_file,)  # only text goes back to another machine

    async def prepare(self, session: Session) -> None:
        """A script finds the files of the job before it in its folder, and passes on those that it leaves there."""
        slot = session.spec.origin
        if isinstance(slot, JobSlot) and not session.spec.script and not every(FileAttached, session.journal.entries):
            for file in slot.files:
                attachments.pass_on(session, file, f"the job before: {file.name}")

    async def verify(self, session: Session, output: str) -> None:
        """Attach what MEDIA: lines name, if the run could have read it anyway. A line that fails stays in the text."""
        if session.executor != BuiltIn() or not session.tools.keys() & {"attach_file", "read_file", "shell_exec"}:
            return
        paths = dict.fromkeys(attachments.MEDIA_LINE.findall(output))
        for number, path in enumerate(list(paths)[: attachments.MOST_FILES]):
            key, args = f"media.{len(every(TurnEnd, session.journal.entries))}.{number}", {"path": path}
            try:
                await gate.check(session, key, attach_file.name, args, changes=False)
                await _attach(session, path)
            except StoreError:
                raise
            except NightcrewError as error:
                session.journal.note(f"{path} was not attached. {error}")
            else:
                with session.journal.transaction():
                    gate.record(session, key, attach_file.name, args, "executed")

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        for run_id, files in attachments.of_runs(home, list(described)).items():
            described[run_id]["files"] = [vars(file) for file in files]
