"""Jobs that a call from outside starts."""

import hashlib
import hmac
import os
import time
from urllib.parse import quote

from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.runs import lifecycle, records
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs
from nightcrew.schedule import jobs, slots
from nightcrew.schedule.jobs import Job

BODY_LIMIT = 1_000_000


def url(home: Home, job: Job) -> str:
    return f"{home.url}/hooks/{quote(job.name)}"


def admits(job: Job, body: bytes, *, bearer: str = "", signature: str = "") -> bool:
    """Whether the caller has the job's secret: as a bearer token, or behind GitHub's `X-Hub-Signature-256`."""
    if not job.secret:
        return False
    secret = job.secret.encode()
    signed = f"sha256={hmac.new(secret, body, hashlib.sha256).hexdigest()}".encode()
    return hmac.compare_digest(bearer.encode(), secret) or hmac.compare_digest(signature.encode(), signed)


def trigger(home: Home, name: str, body: str, key: str | None = None) -> Run:
    """Start the job with `body` as its input. The same key twice is the same run. The caller checks `admits`."""
    if len(body) > BODY_LIMIT:
        raise UsageError(f"The body is longer than the limit of {BODY_LIMIT:,} characters.")
    with home.db.write():
        job, now = jobs.find(home, name), time.time()
        if not job.spec.webhook:
            raise UsageError(f"Job '{job.name}' has no webhook. Give it one with `nightcrew cron edit --webhook`.")
        key = f"job {job.id} call {key or os.urandom(16).hex()}"
        if earlier := records.newest(home, runs.c.id == lifecycle.id_for(key)):
            return earlier[0]
        if job.status != "active" or now > job.spec.ends_at:
            raise ConflictError(f"Job '{job.name}' is {'paused' if job.status == 'paused' else 'done'}.")
        return slots.fill(home, job, key, now, input=body, source="webhook")
