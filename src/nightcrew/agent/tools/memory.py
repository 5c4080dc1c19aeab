from collections.abc import Sequence

from nightcrew.home import Home
from nightcrew.memory.store import DEFAULT, Memory, check_namespace
from nightcrew.runs.feature import Feature
from nightcrew.runs.outputs import shorten
from nightcrew.runs.session import Caller, Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import tool

PROMPT_SHARE = 8_000


@tool("read")
async def memory_read(caller: Caller, query: str = "") -> str:
    """Read MEMORY.md, or search its lines."""
    memory = Memory(caller.home, caller.spec.memory)
    text = "\n".join(memory.search(query)) if query.strip() else memory.read()
    return text or "Nothing found."


@tool("database")
def memory_write(caller: Caller, text: str, replaces: str | None = None) -> str:
    """Add a lasting note to MEMORY.md, or put it in place of the exact passage `replaces`."""
    Memory(caller.home, caller.spec.memory).write(text, replaces, f"run {caller.id}" if caller.in_a_run else caller.id)
    return "Saved."


TOOLS = (memory_read, memory_write)


class Remembering(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return TOOLS

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        check_namespace(spec.memory or DEFAULT)
        return spec

    async def prepare(self, session: Session) -> None:
        if text := Memory(session.home, session.spec.memory).read().strip():
            session.instructions.append(f"# MEMORY.md\n{shorten(session, text, PROMPT_SHARE)}")
