"""What `approve --always` leaves: one tool with one main argument or a pattern, for a job or else for a persona."""

import time
from typing import Any

from sqlalchemy import Boolean, Column, RowMapping, Select, String, Table, Text, false, select

from nightcrew.home import Home
from nightcrew.policy import audit
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.spec import BACKENDS_AFAR, RunSpec
from nightcrew.store.schema import Time, metadata
from nightcrew.units import iso

grants = Table(
    "grants",
    metadata,
    Column("id", String, primary_key=True),  # derived from what it grants, and to whom, so it is made once
    Column("persona", String, nullable=False),
    Column("job_id", String),
    Column("job", String),  # its name, to show
    Column("tool", String, nullable=False),
    Column("subject", Text, nullable=False),
    Column("workdir", Text),  # for commands and files, the one folder in which it holds
    Column("pattern", Boolean, nullable=False, server_default=false()),  # the subject is a glob
    Column("granted_by", String, nullable=False),
    Column("granted_at", Time, nullable=False),
)


def holder(persona: str, spec: RunSpec, needs: object = None, place: str | None = None) -> str:
    """Whose grant it is. What was allowed on a host or in a sandbox, as `ops@docker`, is allowed only there."""
    backend = spec.host or (spec.backend or "local").partition(":")[0]
    if backend == "auto" and needs:
        backend = f"auto:{needs}"
    place = backend if spec.host or backend not in ("local", "auto") else place
    return f"{persona}@{place}" if place else persona


def workdir_of(spec: RunSpec) -> str:
    """On another machine a workdir is that machine's, and the folder that was current here is nothing."""
    afar = str(spec.backend).partition(":")[0] in BACKENDS_AFAR
    return spec.workdir or "." if afar else str(spec.local_path(spec.workdir).resolve())


def _held(persona: str, job_id: str | None, tool: str, workdir: str | None) -> Select[str]:
    of_job = grants.c.job_id.is_(None) | (grants.c.job_id == job_id)
    there = grants.c.workdir.is_(None) | (grants.c.workdir == workdir)
    return select(grants.c.subject).where(grants.c.persona == persona, grants.c.tool == tool, of_job, there)


def covers(home: Home, persona: str, job_id: str | None, tool: str, subject: str, workdir: str | None = None) -> bool:
    exact = _held(persona, job_id, tool, workdir).where(~grants.c.pattern, grants.c.subject == home.env.mask(subject))
    return subject in home.db.values(exact)


def patterns(home: Home, persona: str, job_id: str | None, tool: str, workdir: str | None) -> list[str]:
    """As rules."""
    return [f"{tool}({glob})" for glob in home.db.values(_held(persona, job_id, tool, workdir).where(grants.c.pattern))]


def add(home: Home, *, by: str, **grant: Any) -> None:
    """`grant` has the table's columns from `persona` to `pattern`."""
    key = id_for(repr([grant[name] for name in ("persona", "job_id", "tool", "subject", "workdir", "pattern")]))
    with home.db.write():
        home.db.execute(grants.delete().where(grants.c.id == key))
        added = grants.insert().values(**grant, id=key, granted_by=by, granted_at=time.time()).returning(grants)
        _record(home, home.db.rows(added)[0], "granted", by)


def listed(home: Home) -> list[dict[str, Any]]:
    return [_describe(home, row) for row in home.db.rows(select(grants).order_by(grants.c.granted_at))]


def revoke(home: Home, prefix: str, *, by: str) -> dict[str, Any]:
    refuse_inside_a_run("revoke a grant")
    with home.db.write():
        chosen = grants.c.id == home.db.complete(grants.c.id, prefix, "grant")
        [row] = home.db.rows(grants.delete().where(chosen).returning(grants))
        _record(home, row, "revoked", by)
    return _describe(home, row)


def end_with_job(home: Home, job_id: str) -> None:
    with home.db.write():
        for row in home.db.rows(grants.delete().where(grants.c.job_id == job_id).returning(grants)):
            _record(home, row, "revoked", "the job's removal")


def _describe(home: Home, row: RowMapping) -> dict[str, Any]:
    return dict(row) | {"rule": f"{row['tool']}({row['subject']})", "granted_at": iso(row["granted_at"], home.zone)}


def _record(home: Home, row: RowMapping, outcome: str, by: str) -> None:
    scope = {name: row[name] for name in ("subject", "persona", "job", "workdir")}
    audit.record(home, row["tool"], scope, outcome, run_id=None, client_id=by, gated=True, by=by)
