from collections.abc import Sequence

from nightcrew.home import Home
from nightcrew.memory.store import DEFAULT, Memory, check_namespace
from nightcrew.runs.feature import Feature
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import Call, Tool, tool
from nightcrew.text import clip

PROMPT_SHARE = 8_000
READ_LIMIT = 30_000


@tool("read")
async def memory_read(call: Call, query: str = "") -> str:
    """Read MEMORY.md, or search its lines."""
    memory = Memory(call.session.home, call.session.spec.memory)
    return clip("\n".join(memory.search(query)) if query.strip() else memory.read(), READ_LIMIT) or "Nothing found."


@tool("database")
def memory_write(call: Call, text: str, replaces: str | None = None) -> str:
    """Add a lasting note to MEMORY.md, or put it in place of the exact passage `replaces`."""
    session = call.session
    Memory(session.home, session.spec.memory).write(text, replaces, f"run {session.run.id}")
    return "Saved."


class Remembering(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return memory_read, memory_write

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        check_namespace(spec.memory or DEFAULT)
        return spec

    async def prepare(self, session: Session) -> None:
        if text := Memory(session.home, session.spec.memory).read().strip():
            session.instructions.append(f"# MEMORY.md\n{clip(text, PROMPT_SHARE)}")
