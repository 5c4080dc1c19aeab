"""Format 1 stored no `skip`, chosen or not, and with none stored a job's events now queue. This names those jobs."""

import logging

from alembic import op
from sqlalchemy import JSON, column, select, table

log = logging.getLogger(__name__)

jobs = table("jobs", column("name"), column("spec", JSON))


def upgrade() -> None:
    moved = [
        job.name
        for job in op.get_bind().execute(select(jobs).order_by(jobs.c.name))
        if (job.spec.get("webhook") or job.spec.get("after")) and "overlap" not in job.spec
    ]
    if moved:
        log.warning(
            "These jobs now queue a webhook call or a chained result that comes while they run: %s. "
            "To drop it as before, run `nightcrew cron edit NAME --overlap skip`.",
            ", ".join(moved),
        )
