"""What `approve --always` leaves: one tool with one exact main argument, for a job or else for a persona."""

import time
from typing import Any

from sqlalchemy import Column, RowMapping, String, Table, Text, select

from nightcrew.home import Home
from nightcrew.policy import audit
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs.lifecycle import id_for
from nightcrew.runs.spec import RunSpec
from nightcrew.store.schema import Time, metadata
from nightcrew.units import iso

grants = Table(
    "grants",
    metadata,
    Column("id", String, primary_key=True),  # derived from its persona, job_id, tool and subject, so it is made once
    Column("persona", String, nullable=False),
    Column("job_id", String),
    Column("job", String),  # its name, to show
    Column("tool", String, nullable=False),
    Column("subject", Text, nullable=False),
    Column("granted_by", String, nullable=False),
    Column("granted_at", Time, nullable=False),
)


def _id(persona: str, job_id: str | None, tool: str, subject: str) -> str:
    return id_for(repr((persona, job_id, tool, subject)))


def holder(persona: str, spec: RunSpec, needs: object = None) -> str:
    """Whose grant it is. What was allowed on a host or in a sandbox, as `ops@docker`, is allowed only there."""
    place = spec.host or (spec.backend or "local").partition(":")[0]
    if place == "auto" and needs:
        place = f"auto:{needs}"
    return persona if not spec.host and place in ("local", "auto") else f"{persona}@{place}"


def covers(home: Home, persona: str, job_id: str | None, tool: str, subject: str) -> bool:
    ids = [_id(persona, scope, tool, subject) for scope in {job_id, None}]
    return subject in home.db.values(select(grants.c.subject).where(grants.c.id.in_(ids)))


def add(home: Home, persona: str, job_id: str | None, tool: str, subject: str, *, job: str | None, by: str) -> None:
    row: dict[str, Any] = {
        "id": _id(persona, job_id, tool, subject),
        "persona": persona,
        "tool": tool,
        "subject": subject,
    }
    row |= {"job_id": job_id, "job": job}
    with home.db.write():
        home.db.execute(grants.delete().where(grants.c.id == row["id"]))
        added = grants.insert().values(**row, granted_by=by, granted_at=time.time()).returning(grants)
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
    scope = {name: row[name] for name in ("subject", "persona", "job")}
    audit.record(home, row["tool"], scope, outcome, run_id=None, client_id=by, gated=True, by=by)
