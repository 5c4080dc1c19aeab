"""A job's own state: a text that each run is shown, and that only a run which succeeds can replace."""

from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.runs import journal
from nightcrew.runs.entries import StateWritten
from nightcrew.runs.records import Run
from nightcrew.runs.session import Call
from nightcrew.runs.tools import ToolError, tool

LIMIT = 20_000


def read(home: Home, job: Job) -> str:
    return jobs.stored_text(home, job, "state") or ""


def write(home: Home, job: Job, text: str) -> None:
    jobs.change(home, job, state=home.env.mask(_checked(text)) or None)


def describe(home: Home, job: Job) -> dict[str, str]:
    return {"job": job.name, "state": read(home, job)}


def commit(home: Home, job: Job, run: Run) -> None:
    if written := journal.read_last(home, run.id, StateWritten):
        jobs.change(home, job, state=written.state or None)


@tool("database")
def state_write(call: Call, text: str) -> str:
    """Replace the notes that this job's next run is shown."""
    if call.session.run.result:
        raise ToolError("This run has its result, so it saves no state. The user can, with `nightcrew cron state`.")
    call.session.journal.add(StateWritten("The job's state will be replaced if this run succeeds.", _checked(text)))
    return "It is kept if this run succeeds."


def _checked(text: str) -> str:
    if len(text) > LIMIT:
        raise UsageError(f"A job's state holds up to {LIMIT:,} characters, and this has {len(text):,}. Shorten it.")
    return text.replace("\0", "")
