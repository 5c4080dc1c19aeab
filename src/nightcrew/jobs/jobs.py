"""Jobs: what to run, and when."""

import os
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, RowMapping, bindparam, func, select

from nightcrew.budget import ledger
from nightcrew.config.fields import parse
from nightcrew.errors import ConflictError, UsageError, unknown
from nightcrew.home import Home
from nightcrew.jobs.intake import Baseline, Intake, SourceDownError, backfill
from nightcrew.jobs.schedules import Schedule, parse_schedule, parse_upcoming
from nightcrew.jobs.spec import DEFAULTS, JobSpec, anchored, build, check_runnable, leader_in, led_by
from nightcrew.jobs.tables import jobs as jobs
from nightcrew.policy import approvals, grants
from nightcrew.runs import lifecycle, owners, records
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs
from nightcrew.units import iso, parse_zone

SHORTEST_ID = 6
IS_OPEN_SLOT = runs.c.finished_at.is_(None) & runs.c.result.is_(None)  # a talk about a result holds up no slot
_OPEN_RUNS = select(runs).where(runs.c.job_id == bindparam("job_id"), IS_OPEN_SLOT)
_UPDATE = jobs.update().where(jobs.c.id == bindparam("job_id"))


@dataclass(frozen=True)
class Job:
    stored_spec: dict[str, Any]
    id: str
    name: str
    status: Literal["active", "paused", "done"]
    anchor: float
    next_at: float | None = None
    follows: str | None = None
    creator: str | None = None
    conversation: str | None = None
    imported_from: str | None = None
    paused_by_import: bool | None = None
    secret: str | None = None
    ran: int = 0
    failures: int = 0
    alerted_at: float | None = None
    seen: str | None = None
    succeeded_at: float | None = None
    look_at: float | None = None
    down_at: float | None = None

    @classmethod
    def of(cls, row: RowMapping) -> "Job":
        return cls(row["spec"], *(row[name] for name in _COLUMNS))

    @cached_property
    def spec(self) -> JobSpec:
        return parse(JobSpec, self.stored_spec)

    @property
    def zone(self) -> ZoneInfo:
        return parse_zone(self.spec.timezone)

    @cached_property
    def schedule(self) -> Schedule:
        if self.spec.schedule is None:
            return Schedule("No schedule", lambda after: ())
        return parse_schedule(self.spec.schedule, self.zone, self.anchor).until(self.spec.ends_at)

    @property
    def slots_left(self) -> float:
        return self.spec.times - self.ran if self.spec.times else float("inf")

    @property
    def stamp(self) -> dict[str, Any]:
        """The columns that make a run this job's."""
        return {"job_id": self.id, "job": self.name}

    @property
    def gates(self) -> dict[str, Any]:
        return {gate: command for gate in ("when", "when_changed") if (command := getattr(self.spec, gate))}

    def run_spec(self, **slot: Any) -> RunSpec:
        return self.spec.run.but(timezone=self.spec.timezone, origin=JobSlot(job=self.id, **slot))

    def standing(self, now: float) -> dict[str, Any]:
        """Its status and next due time, if it is not paused."""
        over = self.slots_left <= 0 or now > self.spec.ends_at
        next_at = None if over else self.schedule.next(now)
        for_events = self.spec.leader or self.spec.webhook or (self.spec.watch and not self.spec.schedule)
        waits = next_at or (for_events and not over)
        return {"status": "active" if waits else "done", "next_at": next_at}


_COLUMNS = [field.name for field in fields(Job)[1:]]
SELECT = select(jobs.c.spec, *(jobs.c[name] for name in _COLUMNS))
_BY_ID = SELECT.where(jobs.c.id == bindparam("id"))


def draft(home: Home, *, paused: bool = False, conversation: str | None = None, **options: Any) -> Job:
    """The job that `add` would save. `options` are the fields of JobSpec and of RunSpec, side by side."""
    spec, now = build(home, {}, options), time.time()
    if where(home, jobs.c.name == spec.name):
        raise ConflictError(
            f"A job named '{spec.name}' exists. Change it with `nightcrew cron edit`, "
            f"or name this one '{free_name(home, spec.name)}'."
        )
    blank = Job({}, os.urandom(6).hex(), spec.name, "paused" if paused else "active", now, conversation=conversation)
    return _linked(home, blank, spec, {"schedule", "until"}, now)


def add(home: Home, **options: Any) -> Job:
    """Takes what `draft` does."""
    baseline = _required_baseline(home, draft(home, **options).spec) if options.get("watch") else None
    with home.db.write():
        job = draft(home, **options)
        home.db.execute(jobs.insert(), row_of(job))
        if baseline:
            Intake(home, job.id, job.spec).begin(baseline)
        home.db.after_commit(home.wakeup.notify)
    return job


def edit(home: Home, name: str, /, *, paused: bool | None = None, **options: Any) -> Job:
    """Change these options, and work its next due time out afresh. None or "" puts one back to its default."""
    baseline = None
    if options.get("watch"):
        stored = find(home, name).stored_spec
        if (spec := build(home, stored, anchored(options))).watch != stored.get("watch"):
            baseline = _required_baseline(home, spec)
    with home.db.write():
        old, now = find(home, name), time.time()
        spec = build(home, old.stored_spec, anchored(options))
        job = replace(
            old,
            status=old.status if paused is None else "paused" if paused else "active",
            paused_by_import=old.paused_by_import if paused is None else None,
            anchor=now if "schedule" in options else old.anchor,
            ran=old.ran if spec.times == old.stored_spec.get("times") else 0,
        )
        job = _linked(home, job, spec, set(options), now)
        if job.name != old.name:
            _rename(home, old, job.name)
        change(home, job, **row_of(job))
        if baseline:
            Intake(home, job.id, job.spec).begin(baseline)
        elif options.get("backfill"):
            backfill(home, job.id)
        home.db.after_commit(home.wakeup.notify)
    return job


def _baseline(home: Home, spec: JobSpec) -> Baseline | None:
    """None if all counts as new, or if the source is another machine's, whose daemon then takes the first look."""
    afar = home.db.shared and spec.run.queue not in owners.queues_here(home)
    return None if spec.backfill or afar else Intake(home, "", spec).baseline()


def _required_baseline(home: Home, spec: JobSpec) -> Baseline | None:
    try:
        return _baseline(home, spec)
    except SourceDownError as error:
        anyway = "If it is only down for now, --backfill saves the job, and all that it lists later counts as new."
        raise UsageError(f"{error}\nNothing was saved. {anyway}") from None


def begin_watching(home: Home) -> Iterator[str]:
    """Take the first look for the jobs that were stored without one, and say what failed."""
    for job in where(home, jobs.c.watch.is_not(None)):
        try:
            if not (intake := Intake(home, job.id, job.spec)).has_begun() and (baseline := _baseline(home, job.spec)):
                intake.begin(baseline)
        except (SourceDownError, UsageError) as error:
            yield f"Job {job.name}: {error}\nWhat it lists when it can first be read will count as seen."


def pause(home: Home, name: str) -> Job:
    with home.db.write():
        job = change(home, find(home, name), status="paused", next_at=None, look_at=None, paused_by_import=None)
        drop_unstarted(home, job)
    return job


def resume(home: Home, name: str) -> Job:
    """Its next due time is worked out afresh, so nothing is owed for the pause."""
    with home.db.write():
        job = find(home, name)
        check_runnable(home, job.spec)
        home.db.after_commit(home.wakeup.notify)
        return change(home, job, paused_by_import=None, **job.standing(time.time()))


def remove(home: Home, name: str, *, sparing: str | None = None) -> Job:
    """Its past runs stay, and its open ones are cancelled, but for `sparing`: a run that removes its own job."""
    with home.db.write():
        job = find(home, name)
        if names := ", ".join(f"'{follower.name}'" for follower in followers(home, job)):
            raise ConflictError(f"'{job.name}' starts {names}. Remove that first, or change its --after.")
        home.db.execute(jobs.delete().where(jobs.c.id == job.id))
        grants.end_with_job(home, job.id)
        # The last first, so that none is released by another's end.
        for run in records.newest(home, runs.c.job_id == job.id, runs.c.finished_at.is_(None)):
            if run.id != sparing:
                lifecycle.cancel(home, run.id)
    return job


def start(home: Home, name: str, *, background: bool, rehearse: bool = False) -> Run:
    """A run outside the schedule. It passes no gate, is not retried, and does not count for --times."""
    job = find(home, name)
    if rehearse:  # it passes the gates, as a due time would, and is no part of the job's history
        return lifecycle.submit(home, job.run_spec(by_hand=True, **job.gates).but(rehearse=True), background=background)
    spec, overlap = job.run_spec(by_hand=True), job.spec.overlap or _usual_overlap(job.stored_spec)
    if not background or overlap != "skip":
        return lifecycle.submit(home, spec, background=background, **job.stamp)
    with home.db.write():  # nobody watches it, so a second press must not start a second run
        if ahead := open_runs(home, job.id):
            raise ConflictError(f"Run {ahead[0].id} of '{job.name}' has not ended, so no second one was started.")
        return lifecycle.submit(home, spec, **job.stamp)


def change(home: Home, job: Job, /, **columns: Any) -> Job:
    home.db.execute(_UPDATE, {"job_id": job.id, **columns})
    return replace(job, **{name: columns[name] for name in columns.keys() & _COLUMNS})


def get(home: Home, job_id: str) -> Job | None:
    row = home.db.row(_BY_ID, {"id": job_id})
    return Job.of(row) if row else None


def stored_text(home: Home, job: Job, column: Literal["state", "printed"]) -> str | None:
    """These may be large, so a Job does not hold them."""
    text: str | None = home.db.value(select(jobs.c[column]).where(jobs.c.id == job.id))
    return text


def find(home: Home, name: str) -> Job:
    """By its name, or by the start of its id. A shorter start could be a mistyped name, such as `db` or `feed`."""
    found = where(home, jobs.c.name == name)
    if not found and len(name) >= SHORTEST_ID:
        found = where(home, jobs.c.id.startswith(name, autoescape=True))
    if not found or len(found) > 1:
        raise unknown("job", name, home.db.values(select(jobs.c.name)))
    return found[0]


def everything(home: Home) -> list[Job]:
    return where(home)


def where(home: Home, *conditions: ColumnElement[bool]) -> list[Job]:
    return sorted(map(Job.of, home.db.rows(SELECT.where(*conditions))), key=lambda job: job.name)


def followers(home: Home, job: Job) -> list[Job]:
    return where(home, jobs.c.follows == job.id)


def runs_of(home: Home, name: str) -> ColumnElement[bool]:
    """Picks the runs of the job with this name. While no job has it, those of the removed jobs that had it."""
    job_id = home.db.value(select(jobs.c.id).where(jobs.c.name == name))
    return runs.c.job_id == job_id if job_id else runs.c.job == name


def open_runs(home: Home, job_id: str) -> list[Run]:
    """Oldest first. One that a person interrupted and left is in nobody's way."""
    found = map(Run.of, home.db.rows(_OPEN_RUNS, {"job_id": job_id}))
    live = (run for run in found if run.status != "interrupted" or run.wake_at)
    return sorted(live, key=lambda run: (run.created_at, run.due_at or 0))


def free_name(home: Home, wish: str) -> str:
    names = (f"{wish}-{n}" if n > 1 else wish for n in count(1))
    return next(name for name in names if not where(home, jobs.c.name == name))


def describe(home: Home, found: list[Job]) -> list[dict[str, Any]]:
    """Read from what is stored, so that a job which no longer parses can still be shown and mended."""
    latest = (
        select(runs.c.id)
        .where(runs.c.job_id == jobs.c.id, runs.c.started_at.is_not(None) | (runs.c.status == "failed"))
        .order_by(runs.c.created_at.desc())
        .limit(1)
    )
    last = runs.alias()
    began = func.coalesce(last.c.started_at, last.c.created_at).label("started_at")
    query = select(jobs.c.id, began, last.c.status, last.c.error).join_from(
        jobs, last, last.c.id == latest.correlate(jobs).scalar_subquery()
    )
    last_runs = {
        row["id"]: row for row in home.db.rows(query.where(jobs.c.id == found[0].id) if len(found) == 1 else query)
    }
    costs = ledger.spend_of_jobs(home, [job.id for job in found], time.time() - 30 * 86400)
    described, home_zone, env = [], home.zone, home.env
    for job in found:
        stored, last_run, zone = dict(job.stored_spec), last_runs.get(job.id), _zone_or(job, home_zone)
        options = {"prompt": None, "script": None, "quiet": False, **stored.pop("run"), **stored}
        described.append(
            {"id": job.id, "name": job.name, **DEFAULTS, **env.mask(options), "status": job.status}
            | {"overlap": stored.get("overlap") or _usual_overlap(stored)}
            | {"conversation": job.conversation, "failures": job.failures}
            | {"last_run": iso(last_run["started_at"] if last_run else job.succeeded_at, zone)}
            | {"last_status": last_run["status"] if last_run else job.succeeded_at and "succeeded"}
            | {"last_error": last_run["error"] if last_run and last_run["status"] == "failed" else None}
            | {"next_run": iso(job.next_at, zone), "cost_30d_usd": costs.get(job.id, 0.0)}
        )
    return described


def _linked(home: Home, job: Job, spec: JobSpec, given: set[str], now: float) -> Job:
    if leader := _leader(home, job, spec.leader) if spec.leader else None:
        spec = spec.model_copy(update=led_by(dict(spec), leader.name))
    return with_spec(home, replace(job, follows=leader.id if leader else None), spec, given, now)


def with_spec(home: Home, job: Job, spec: JobSpec, given: set[str], now: float) -> Job:
    """The job as it would be stored, once its leader is settled. `given` names the options that were just typed."""
    stored = spec.model_dump(mode="json", exclude_defaults=True)
    stored["run"] = home.env.mask(stored["run"]) | {"output": spec.run.output}
    secret = (job.secret or secrets.token_hex(24)) if spec.webhook else None
    job = replace(job, name=spec.name, stored_spec=stored, creator=spec.run.creator, secret=secret)
    if spec.schedule and "schedule" in given:
        parse_upcoming(spec.schedule, job.zone, now)
    standing = job.standing(now)
    if "until" in given and standing["status"] == "done" and job.slots_left > 0 and spec.until:
        raise UsageError(f"The job would never fire: nothing is due before --until {spec.until}.")
    return replace(job, next_at=None) if job.status == "paused" else replace(job, **standing)


def _leader(home: Home, job: Job, after: str) -> Job:
    """The job that `after` means, if following it makes no circle."""
    chain = [job, job if after == job.name else find(home, after)]
    while chain[-1].id != job.id:
        if not (chain[-1].follows and (earlier := get(home, chain[-1].follows))):
            return chain[1]
        chain.append(earlier)
    raise UsageError(f"--after would make a cycle: {' after '.join(link.name for link in chain)}.")


def _rename(home: Home, job: Job, name: str) -> None:
    if where(home, jobs.c.name == name):
        raise ConflictError(f"A job named '{name}' exists. Choose another name.")
    for table in (runs, approvals.approvals, grants.grants):
        home.db.execute(table.update().where(table.c.job_id == job.id).values(job=name))
    for follower in followers(home, job):
        change(home, follower, spec=follower.stored_spec | led_by(follower.stored_spec, name))


def drop_unstarted(home: Home, job: Job) -> None:
    for run in reversed(open_runs(home, job.id)):  # the last first, so that none is released by another's end
        if run.started_at is None and run.due_at:
            lifecycle.cancel(home, run.id)


def row_of(job: Job) -> dict[str, Any]:
    return {name: getattr(job, name) for name in _COLUMNS} | {
        "spec": job.stored_spec,
        "watch": job.stored_spec.get("watch"),
    }


def _usual_overlap(stored: dict[str, Any]) -> str | None:
    """None for a job with both due times and events, which has no one policy."""
    if stored.get("watch"):
        return "queue"
    if not (leader_in(stored) or stored.get("webhook")):
        return "skip"
    return None if stored.get("schedule") else "queue"


def _zone_or(job: Job, fallback: ZoneInfo) -> ZoneInfo:
    try:
        return parse_zone(job.stored_spec["timezone"])
    except UsageError:
        return fallback
