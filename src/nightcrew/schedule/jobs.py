"""Jobs: what to run, and when."""

import os
import re
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from zoneinfo import ZoneInfo

from sqlalchemy import JSON, Column, ColumnElement, RowMapping, String, Table, select

from nightcrew.config.fields import Strict, Zone, parse
from nightcrew.delivery.routes import resolve_routes
from nightcrew.errors import ConflictError, UsageError, unknown
from nightcrew.home import Home
from nightcrew.runs import lifecycle
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import partial_index, runs
from nightcrew.schedule.forms import Schedule, parse_schedule, parse_upcoming
from nightcrew.store.schema import Time, metadata
from nightcrew.units import iso, parse_zone

jobs = Table(
    "jobs",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("spec", JSON, nullable=False),
    Column("status", String, nullable=False),
    Column("anchor", Time, nullable=False),  # when its schedule was set
    Column("next_at", Time),
    partial_index("jobs_to_fire", "next_at", where="next_at IS NOT NULL"),
)


class JobSpec(Strict):
    name: str
    schedule: str
    timezone: Zone
    run: RunSpec


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    stored_spec: dict[str, Any]
    status: Literal["active", "paused", "done"]
    anchor: float
    next_at: float | None

    @classmethod
    def of(cls, row: RowMapping) -> "Job":
        return cls(row["id"], row["name"], row["spec"], row["status"], row["anchor"], row["next_at"])

    @cached_property
    def spec(self) -> JobSpec:
        return parse(JobSpec, self.stored_spec)

    @property
    def zone(self) -> ZoneInfo:
        return parse_zone(self.spec.timezone)

    @cached_property
    def schedule(self) -> Schedule:
        return parse_schedule(self.spec.schedule, self.zone, self.anchor)

    @property
    def run_spec(self) -> RunSpec:
        return self.spec.run.but(timezone=self.spec.timezone)


def add(home: Home, **options: Any) -> Job:
    """`options` are the fields of JobSpec and of RunSpec, side by side."""
    spec, now = _spec_from(home, {"timezone": home.zone.key, "run": {"output": "log"}}, options), time.time()
    next_at = parse_upcoming(spec.schedule, parse_zone(spec.timezone), now).next(now)
    with home.db.write():
        if _where(home, jobs.c.name == spec.name):
            free = next(
                f"{spec.name}-{n}" for n in range(2, 10**6) if not _where(home, jobs.c.name == f"{spec.name}-{n}")
            )
            raise ConflictError(
                f"A job named '{spec.name}' exists. Change it with `nightcrew cron edit`, or name this one '{free}'."
            )
        row = {"id": os.urandom(6).hex(), "status": "active", "anchor": now, "next_at": next_at}
        home.db.execute(jobs.insert(), row | _stored(home, spec))
        home.db.after_commit(home.bell.ring)
    return find(home, spec.name)


def edit(home: Home, name: str, /, **options: Any) -> Job:
    with home.db.write():
        job, now = find(home, name), time.time()
        spec = _spec_from(home, job.stored_spec, _anchored(options))
        if spec.name != job.name:
            if _where(home, jobs.c.name == spec.name):
                raise ConflictError(f"A job named '{spec.name}' exists. Choose another name.")
            home.db.execute(runs.update().where(runs.c.job == job.name).values(job=spec.name))
        if "schedule" in options:
            parse_upcoming(spec.schedule, parse_zone(spec.timezone), now)
        columns = _stored(home, spec) | {"anchor": now if "schedule" in options else job.anchor}
        home.db.execute(jobs.update().where(jobs.c.id == job.id).values(columns))
        return find(home, spec.name) if job.status == "paused" else resume(home, spec.name)


def pause(home: Home, name: str) -> Job:
    return _set(home, find(home, name), status="paused", next_at=None)


def resume(home: Home, name: str) -> Job:
    """Its next due time is worked out afresh, so nothing is owed for the pause."""
    job = find(home, name)
    next_at = job.schedule.next(time.time())
    return _set(home, job, status="active" if next_at else "done", next_at=next_at)


def remove(home: Home, name: str) -> Job:
    """Its past runs stay, and one in progress goes on."""
    job = find(home, name)
    home.db.execute(jobs.delete().where(jobs.c.id == job.id))
    return job


def start(home: Home, name: str, *, background: bool) -> Run:
    """A run outside the schedule."""
    job = find(home, name)
    return lifecycle.submit(home, job.run_spec, background=background, job=job.name)


def find(home: Home, name: str) -> Job:
    """By its name, or by the start of its id."""
    found = _where(home, jobs.c.name == name) or (name and _where(home, jobs.c.id.startswith(name, autoescape=True)))
    if not found or len(found) > 1:
        raise unknown("job", name, home.db.values(select(jobs.c.name)))
    return found[0]


def everything(home: Home) -> list[Job]:
    return _where(home)


def describe(home: Home, found: list[Job]) -> list[dict[str, Any]]:
    """Read from what is stored, so that a job which no longer parses can still be shown and mended."""
    latest = (
        select(runs.c.id)
        .where(runs.c.job == jobs.c.name, runs.c.started_at.is_not(None))
        .order_by(runs.c.created_at.desc())
        .limit(1)
    )
    last = runs.alias()
    query = select(jobs.c.id, last.c.started_at, last.c.status).join_from(
        jobs, last, last.c.id == latest.correlate(jobs).scalar_subquery()
    )
    last_runs = {
        row["id"]: row for row in home.db.rows(query.where(jobs.c.id == found[0].id) if len(found) == 1 else query)
    }
    described = []
    for job in found:
        stored, last_run, zone = dict(job.stored_spec), last_runs.get(job.id), _zone_or(job, home.zone)
        described.append(
            home.env.mask({"id": job.id, "prompt": None, **stored.pop("run"), **stored, "status": job.status})
            | {
                "last_run": last_run and iso(last_run["started_at"], zone),
                "last_status": last_run and last_run["status"],
            }
            | {"next_run": iso(job.next_at, zone)}
        )
    return described


def _anchored(options: dict[str, Any]) -> dict[str, Any]:
    """An edit's relative paths start where it was typed, while the job's other paths stay where they were."""
    changes = dict(options)
    here = RunSpec(cwd=changes.pop("cwd", "/"))
    if changes.get("workdir", "").startswith("."):
        changes["workdir"] = str(here.local_path(changes["workdir"]))
    if "context" in changes:
        changes["context"] = [str(here.local_path(name)) for name in changes["context"] if name]
    if "output" in changes:
        routes = resolve_routes(changes["output"], here)
        if any(route.kind == "file" for route in routes):
            changes["output"] = ",".join(map(str, routes))
    return changes


def _zone_or(job: Job, fallback: ZoneInfo) -> ZoneInfo:
    try:
        return parse_zone(job.stored_spec["timezone"])
    except UsageError:
        return fallback


def _spec_from(home: Home, base: dict[str, Any], options: dict[str, Any]) -> JobSpec:
    own = {key: value for key, value in options.items() if key in JobSpec.model_fields}
    run = parse(RunSpec, base["run"] | {key: value for key, value in options.items() if key not in own})
    spec = parse(JobSpec, base | own | {"run": run})
    if not re.fullmatch(r"[^\s\x00-\x1f-][^\x00-\x1f/]{0,99}", spec.name) or spec.name != spec.name.strip():
        raise UsageError(
            f"{spec.name!r} cannot name a job. Use up to 100 characters, with no '/', and no '-' at the start."
        )
    lifecycle.admit(home, spec.run)
    return spec


def _stored(home: Home, spec: JobSpec) -> dict[str, Any]:
    stored = spec.model_dump(mode="json", exclude_defaults=True)
    stored["run"] = home.env.mask(stored["run"]) | {"output": spec.run.output}
    return {"name": spec.name, "spec": stored}


def _set(home: Home, job: Job, **columns: Any) -> Job:
    home.db.execute(jobs.update().where(jobs.c.id == job.id).values(columns))
    home.db.after_commit(home.bell.ring)
    return find(home, job.name)


def _where(home: Home, *conditions: ColumnElement[bool]) -> list[Job]:
    return [Job.of(row) for row in home.db.rows(select(jobs).where(*conditions).order_by(jobs.c.name))]
