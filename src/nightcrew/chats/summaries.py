"""The answers to /status and /jobs."""

from collections.abc import Sequence

from sqlalchemy import func, select

from nightcrew.home import Home
from nightcrew.jobs.jobs import everything
from nightcrew.policy import approvals
from nightcrew.runs import records
from nightcrew.runs.outcome import OPEN
from nightcrew.runs.tables import runs
from nightcrew.text import code
from nightcrew.units import format_cost, format_time

MOST_LINES = 30


def status(home: Home, turns: Sequence[str]) -> str:
    here = [records.get(home, run_id) for run_id in turns]
    lines = [f"Here: run {run.id[:8]} is {run.status}, and has cost {format_cost(run.cost)}." for run in here]
    by_status = select(runs.c.status, func.count().label("runs")).where(runs.c.status.in_(OPEN)).group_by(runs.c.status)
    counts = ", ".join(f"{row['runs']} {row['status']}" for row in home.db.rows(by_status))
    asking = [
        f"- {each.job or f'Run {each.root[:8]}'} waits for you: `{each.tool}` {code(each.summary)}"
        for each in approvals.pending(home)
    ]
    return "\n".join(
        [*(lines or ["Nothing is running in this chat."]), f"Open runs: {counts or 'none'}.", *_few(asking)]
    )


def jobs(home: Home) -> str:
    lines = []
    for job in everything(home):
        when = (
            f"next at {format_time(job.next_at, home.zone)}" if job.status == "active" and job.next_at else job.status
        )
        schedule = f" {code(schedule)}" if (schedule := job.stored_spec.get("schedule")) else ""
        lines.append(f"- **{job.name}**{schedule}: {when}{f', failed {job.failures} in a row' if job.failures else ''}")
    return "\n".join(_few(lines)) or "There are no jobs."


def _few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], f"- and {len(lines) - MOST_LINES} more"]
