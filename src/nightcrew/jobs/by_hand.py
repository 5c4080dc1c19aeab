"""A person's actions on a job: what they would touch, and accepting a rehearsal's advice."""

import shlex
from collections.abc import Iterable, Iterator

from sqlalchemy import func, select

from nightcrew.home import Home
from nightcrew.jobs import items, jobs, state
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.tables import items as source_items
from nightcrew.policy.grants import grants
from nightcrew.runs import records
from nightcrew.runs.tables import runs


def effects_of_pause(home: Home, job: Job) -> Iterator[str]:
    ahead = jobs.open_runs(home, job.id)
    if dropped := sum(run.started_at is None and bool(run.due_at) for run in ahead):
        yield f"Runs that have not started are cancelled: {dropped}."
    if len(ahead) > dropped:
        yield f"Runs under way go on: {len(ahead) - dropped}."
    if names := ", ".join(follower.name for follower in jobs.followers(home, job)):
        yield f"It no longer starts {names}."
    if job.secret:
        yield "Calls to its webhook start nothing."


def effects_of_removal(home: Home, job: Job) -> Iterator[str]:
    if ahead := records.newest(home, runs.c.job_id == job.id, runs.c.finished_at.is_(None)):
        yield f"Open runs are cancelled: {len(ahead)}."
    if granted := home.db.value(select(func.count()).where(grants.c.job_id == job.id)):
        yield f"Its “always” grants end: {granted}."
    if held := home.db.value(select(func.count()).where(source_items.c.job_id == job.id, items.OPEN)):
        yield f"Items that wait or are set aside are dropped: {held}."
    if state.read(home, job):
        yield "Its state is deleted."
    if job.secret:
        yield "Its webhook's secret stops working."
    yield "Its past runs stay. The job cannot be brought back."


def accept(home: Home, job: Job, options: Iterable[str]) -> Job:
    """Add options as a rehearsal words them, such as `--allow 'shell_exec(git *)'`, to those that the job has."""
    with home.db.write():
        run, wider = jobs.find(home, job.name).spec.run, dict[str, list[str]]()
        for option in options:
            flag, _, value = option.partition(" ")
            name, value = flag[2:].replace("-", "_"), shlex.split(value)[0] if value.startswith("'") else value
            wider[name] = list(dict.fromkeys([*wider.get(name, getattr(run, name)), value]))
        return jobs.edit(home, job.name, paused=None, **wider)
