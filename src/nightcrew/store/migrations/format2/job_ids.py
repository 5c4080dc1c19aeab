"""Runs, approvals, grants, followers and the ledger refer to a job by its id, where they had only its name."""

import hashlib

from alembic import op
from sqlalchemy import JSON, Column, Connection, String, bindparam, column, select, table, text

PAGE = 1000

jobs = table("jobs", column("id"), column("name"), column("follows"))
runs = table("runs", column("id"), column("spec", JSON), column("job"), column("job_id"))
ledger = table("ledger", column("root"), column("job"), column("job_id"))
_CALL = ("persona", "job", "tool", "subject")
approvals = table("approvals", *map(column, (*_CALL, "root", "job_id", "decided_at")))
grants = table("grants", *map(column, (*_CALL, "id", "job_id", "granted_at")))


def upgrade() -> None:
    connection = op.get_bind()
    for name in ("runs", "approvals", "grants", "ledger"):
        op.add_column(name, Column("job_id", String))
    op.add_column("ledger", Column("job", String))
    ids = {job.name: job.id for job in connection.execute(select(jobs.c.name, jobs.c.id))}
    _runs(connection, ids)
    of_root = select(runs.c.job_id).where(runs.c.id == approvals.c.root).scalar_subquery()
    connection.execute(approvals.update().where(approvals.c.job.is_not(None)).values(job_id=of_root))
    _grants(connection, ids)
    _ledger(connection)
    leaders = jobs.alias()
    leader = select(leaders.c.id).where(leaders.c.name == jobs.c.follows).scalar_subquery()
    connection.execute(jobs.update().where(jobs.c.follows.is_not(None)).values(follows=leader))

    still_open = text("finished_at IS NULL")
    op.drop_index("runs_open_by_job", "runs")
    op.create_index(
        "runs_open_by_job", "runs", ["job_id", "finished_at"], sqlite_where=still_open, postgresql_where=still_open
    )
    op.create_index("runs_by_job_id", "runs", ["job_id", "created_at"])
    op.drop_index("approvals_by_job", "approvals")
    op.create_index("approvals_by_job_id", "approvals", ["job_id"])


def _runs(connection: Connection, ids: dict[str, str]) -> None:
    """A run's spec tells which of the jobs that have had its name was its own."""
    pages = select(runs.c.id, runs.c.job, runs.c.spec).where(runs.c.job.is_not(None)).order_by(runs.c.id).limit(PAGE)
    update, last = runs.update().where(runs.c.id == bindparam("run")).values(job_id=bindparam("own")), ""
    while page := connection.execute(pages.where(runs.c.id > last)).all():
        owners = [
            {"run": run.id, "own": run.spec.get("notes", {}).get("schedule", {}).get("job") or ids.get(run.job)}
            for run in page
        ]
        connection.execute(update, owners)
        last = page[-1].id


def _grants(connection: Connection, ids: dict[str, str]) -> None:
    """A grant goes to the job that asked for it. If that approval has been pruned, the name is all there is."""
    for grant in connection.execute(select(grants).where(grants.c.job.is_not(None))).mappings().all():
        same_call = (approvals.c[name] == grant[name] for name in _CALL)
        asked = select(approvals.c.job_id).where(*same_call, approvals.c.decided_at <= grant["granted_at"])
        job_id = connection.scalar(asked.order_by(approvals.c.decided_at.desc()).limit(1)) or ids.get(grant["job"])
        if job_id:
            key = repr((grant["persona"], job_id, grant["tool"], grant["subject"]))
            new_id = hashlib.sha256(key.encode()).hexdigest()[:16]
            connection.execute(grants.delete().where(grants.c.id == new_id))  # given again after a rename
            connection.execute(grants.update().where(grants.c.id == grant["id"]).values(id=new_id, job_id=job_id))
    current_name = select(jobs.c.name).where(jobs.c.id == grants.c.job_id).scalar_subquery()
    connection.execute(grants.update().where(grants.c.job_id.in_(select(jobs.c.id))).values(job=current_name))


def _ledger(connection: Connection) -> None:
    """The guard that keeps the ledger append-only is lifted for this one update."""
    if connection.dialect.name == "sqlite":
        lift = "DROP TRIGGER ledger_no_update"
        restore = connection.scalar(text("SELECT sql FROM sqlite_master WHERE name = 'ledger_no_update'"))
    else:
        lift, restore = (f"ALTER TABLE ledger {verb} TRIGGER ledger_no_change" for verb in ("DISABLE", "ENABLE"))
    of_root = {
        name: select(runs.c[name]).where(runs.c.id == ledger.c.root).scalar_subquery() for name in ("job", "job_id")
    }
    connection.exec_driver_sql(lift)
    connection.execute(ledger.update().values(of_root))
    connection.exec_driver_sql(restore)
