"""Reading what was cut."""

import re
from typing import Annotated

from pydantic import Field

from nightcrew.agent.transcript import Transcript
from nightcrew.runs import blobs, outputs
from nightcrew.runs.entries import OutputKept, ToolResult
from nightcrew.runs.session import Call, Session
from nightcrew.runs.tools import ToolError, tool

HISTORY = "history"  # the id of the steps that have left the window
ROOM = "room"  # under this key a session keeps how many bytes its model's window has for the conversation
PAGE = 16_000
AROUND = 200  # characters shown on each side of a match, within its line
MATCHES = 30


@tool("read")
async def output_read(call: Call, id: str, offset: Annotated[int, Field(ge=0)] = 0, find: str = "") -> str:
    """Read a text that was cut, from character `offset`. With `find`, list the lines that hold those words."""
    text = _whole(call.session, id)
    if offset >= len(text):
        raise ToolError(f"It has only {len(text):,} characters.")
    if find:
        return _matches(text, id, offset, find)
    end = offset + min(PAGE, max(call.session.kept.get(ROOM, 3 * PAGE) // 3, 500))
    return text[offset:end] + (f"\n{outputs.mark(len(text) - end, id, end)}" if end < len(text) else "")


def _whole(session: Session, name: str) -> str:
    if name == HISTORY:
        transcript = Transcript(session.home, session.journal)
        transcript.catch_up()
        return "\n\n".join(step.text() for step in transcript.steps[: transcript.trim.first_kept])
    for entry in session.journal.entries:
        match entry:
            case OutputKept() if entry.id == name:
                return blobs.read(session.home, entry.blob).decode()
            case ToolResult() if entry.key == name:
                return entry.text
    raise ToolError(f"Nothing has the id '{name}'. Copy it from the mark where the text was cut.")


def _matches(text: str, name: str, offset: int, words: str) -> str:
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    lines: list[str] = []
    while found := pattern.search(text, offset):
        if len(lines) == MATCHES:
            lines.append(f'[More matches: output_read(id="{name}", offset={found.start()}), with the same `find`]')
            break
        before = text[max(found.start() - AROUND, 0) : found.start()].rpartition("\n")[2]
        after = text[found.end() : found.end() + AROUND].partition("\n")[0]
        lines.append(f"offset {found.start() - len(before)}: {before}{found[0]}{after}")
        offset = found.end() + len(after)
    return "\n".join(lines) or f"'{words}' is not in it. `find` takes plain text, not a pattern."
