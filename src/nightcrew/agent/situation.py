"""What the model is told of where it runs. It follows the first message, so the prefix that runs share stays cached."""

import platform
from collections.abc import Iterator
from datetime import datetime, tzinfo

from nightcrew.backends.base import backend_class
from nightcrew.delivery.channels import kind_of
from nightcrew.delivery.routes import Route, parse_routes
from nightcrew.policy.preview import must_ask
from nightcrew.runs import records
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.origins import JobSlot
from nightcrew.runs.session import Session
from nightcrew.runs.tables import runs
from nightcrew.text import one_line
from nightcrew.units import parse_zone

# The channels' own limits. Their modules are not imported, as those load their services' libraries.
ONE_MESSAGE = {"telegram": 4096, "discord": 2000, "slack": 4000}


def situation(session: Session) -> str:
    zone = parse_zone(session.spec.timezone) if session.spec.timezone else session.home.zone
    lines = [f"It is {datetime.now(zone):%A %Y-%m-%d %H:%M} in {zone.key}."]
    if isinstance(session.executor, BuiltIn):  # another agent knows its own place and rules
        lines += [*_place(session), *_job(session, zone), *_audience(session), *_approvals(session)]
    return "[" + "\n".join(lines) + "]"


def _place(session: Session) -> Iterator[str]:
    spec = session.spec
    if not session.tools.keys() & {"shell_exec", "read_file", "write_file", "edit_file"}:
        return
    if spec.backend in ("local", "sandbox", "auto"):
        system = platform.system().replace("Darwin", "macOS")
        workdir = backend_class(spec).local_workdir(session.home, spec) or "your workdir"
        yield f"Your tools run on {system} (backend {spec.backend}). Relative paths start in {workdir}."
    else:
        yield f"Your tools run on the backend {spec.backend}, and see only its files. Paths start in its workdir."


def _job(session: Session, zone: tzinfo) -> Iterator[str]:
    run, slot = session.run, session.spec.origin
    if not isinstance(slot, JobSlot):
        return
    ended = runs.c.job_id == slot.job, runs.c.status.in_(("succeeded", "failed")), runs.c.parent.is_(None)
    told = "It has not run before."
    for before in records.newest(session.home, *ended, runs.c.id != run.id, limit=1):
        why = f" ({one_line(before.error, 150)})" if before.error else ""
        told = f"Its last run {before.status} on {datetime.fromtimestamp(before.created_at, zone):%Y-%m-%d %H:%M}{why}."
    which = f"the scheduled job '{run.job}'" if run.job else "a scheduled job"  # a rehearsal is none of the job's runs
    yield f"This is {which}. {told}"


def _audience(session: Session) -> Iterator[str]:
    run, spec = session.run, session.spec
    if run.parent:
        yield "Your answer goes to the agent that gave you this task."
        return
    routes = [*parse_routes(spec.output), *([Route.of(run.reply_to)] if run.reply_to else [])]
    kinds = dict.fromkeys(_kind(session, route) for route in routes if route.kind != "log")
    if kinds:
        limits = [ONE_MESSAGE[kind] for kind in kinds if kind in ONE_MESSAGE]
        length = f" Keep it under {min(limits):,} characters, which is one message." if limits else ""
        yield f"Your answer is sent for you, to: {', '.join(kinds)}.{length}"
    is_there = run.is_chat or (spec.by_person and not run.background)
    yield "The user is waiting for your answer." if is_there else "Nobody is watching this run."


def _kind(session: Session, route: Route) -> str:
    """Never the address, which may hold a secret."""
    known = route.kind != "notify" or route.channel[0] in session.home.config.channels
    return kind_of(session.home, route) if known else route.channel[0]


def _approvals(session: Session) -> Iterator[str]:
    if session.tools and (asked := must_ask(session.home, session.spec)):
        yield f"These wait for the user's approval: {one_line(', '.join(asked), 400)}."
