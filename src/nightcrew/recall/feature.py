from collections.abc import Sequence

from nightcrew.errors import NotFoundError
from nightcrew.home import Home
from nightcrew.jobs.prompts import as_outside_data
from nightcrew.memory.store import DEFAULT
from nightcrew.recall import index, search
from nightcrew.runs import records
from nightcrew.runs.feature import Feature
from nightcrew.runs.outputs import shorten
from nightcrew.runs.records import Run
from nightcrew.runs.session import Call, Caller, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tools import tool
from nightcrew.units import format_time

MATCHES, SHOWN = 10, 30_000


@tool("read")
def history_search(caller: Caller, query: str) -> str:
    """Find past runs that hold all these words."""
    found = search.search(caller.home, query, memory=caller.spec.memory or DEFAULT, limit=MATCHES)
    listed = [f"{_heading(caller.home, match.run)}\n{match.snippet}" for match in found]
    # A snippet may be cut from a feed or a mail that the run was given.
    return as_outside_data("\n\n".join(listed), "past runs") if listed else "No past run holds all of these words."


@tool("read")
async def history_read(call: Call, run_id: str) -> str:
    """A past run's prompt and result."""
    home = call.session.home
    run = records.find(home, run_id.strip())
    if index.namespace(run.stored_spec) != (call.session.spec.memory or DEFAULT):
        raise NotFoundError(f"No run has an id that starts with '{run_id}'.")
    said = [f"{kind}: {text}" for kind, text in search.conversations(home, [run])[run.id]]
    return shorten(call.session, "\n\n".join([_heading(home, run), *said]), SHOWN)


def _heading(home: Home, run: Run) -> str:
    facts = (format_time(run.created_at, home.zone), run.job and f"job {run.job}", run.shown_status)
    return f"Run {run.id} ({', '.join(filter(None, facts))})"


class Recall(Feature):
    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        return history_search, history_read

    def turn_ended(self, home: Home, run: Run) -> None:
        if run.status != "skipped":  # a watcher leaves thousands, which say nothing
            index.add_turn(home, run)
