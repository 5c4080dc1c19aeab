"""Reading what was cut."""

import re
from typing import Annotated

from pydantic import Field

from nightcrew.runs import blobs, outputs
from nightcrew.runs.entries import OutputKept, every
from nightcrew.runs.session import Call, Session
from nightcrew.runs.tools import ToolError, tool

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
    end = offset + PAGE
    return text[offset:end] + (f"\n{outputs.mark(len(text) - end, id, end)}" if end < len(text) else "")


def _whole(session: Session, name: str) -> str:
    for kept in every(OutputKept, session.journal.entries):
        if kept.id == name:
            return blobs.read(session.home, kept.blob).decode()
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
