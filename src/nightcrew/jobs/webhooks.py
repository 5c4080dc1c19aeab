"""Jobs that a call from outside starts."""

import hashlib
import hmac
import json
import os
import re
import time
from typing import Any
from urllib.parse import parse_qs, quote

from nightcrew.errors import ConflictError, UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs, slots
from nightcrew.jobs.jobs import Job
from nightcrew.runs import lifecycle, records
from nightcrew.runs.records import Run

BODY_LIMIT = 1_000_000
# curl calls whatever it sends a form, so the body must look like one too.
_FORM = re.compile(r"[\w.%+~*\[\]-]+=[^\s&]*(&[\w.%+~*\[\]-]+=[^\s&]*)*")


def url(home: Home, job: Job) -> str:
    return f"{home.url}/hooks/{quote(job.name)}"


def describe(home: Home, job: Job, *, secret: bool) -> dict[str, Any]:
    """What a webhook adds to its job's JSON."""
    if not job.secret:
        return {}
    return {"webhook_url": url(home, job)} | ({"webhook_secret": job.secret} if secret else {})


def admits(job: Job, body: bytes, *, bearer: str = "", signature: str = "") -> bool:
    """Whether the caller has the job's secret: as a bearer token, or behind GitHub's `X-Hub-Signature-256`."""
    if not job.secret:
        return False
    secret = job.secret.encode()
    signed = f"sha256={hmac.new(secret, body, hashlib.sha256).hexdigest()}".encode()
    return hmac.compare_digest(bearer.encode(), secret) or hmac.compare_digest(signature.encode(), signed)


def readable(body: str, content_type: str) -> str:
    """A form's fields as JSON. GitHub and Slack put all in one, `payload`, which is then given as it is."""
    if not (content_type.lower().startswith("application/x-www-form-urlencoded") and _FORM.fullmatch(body)):
        return body
    fields = parse_qs(body, keep_blank_values=True)
    if list(fields) == ["payload"] and len(fields["payload"]) == 1:
        return fields["payload"][0]
    return json.dumps({name: each[0] if len(each) == 1 else each for name, each in fields.items()}, ensure_ascii=False)


def trigger(home: Home, name: str, body: str, key: str | None = None, event: str = "") -> Run:
    """Start the job with `body` as its input. The same key twice is the same run. The caller checks `admits`."""
    if len(body) > BODY_LIMIT:
        raise UsageError(f"The body is longer than the limit of {BODY_LIMIT:,} characters.")
    with home.db.write():
        job, now = jobs.find(home, name), time.time()
        if not job.spec.webhook:
            raise UsageError(f"Job '{job.name}' has no webhook. Give it one with `nightcrew cron edit --webhook`.")
        key = f"job {job.id} call {key or os.urandom(16).hex()}"
        if earlier := records.get_or_none(home, lifecycle.id_for(key)):
            return earlier
        if job.status != "active" or now > job.spec.ends_at:
            raise ConflictError(f"Job '{job.name}' is {'paused' if job.status == 'paused' else 'done'}.")
        event = re.sub(r"[^\w .:/-]", "", event)[:100]  # it stands in the mark around the body
        return slots.fill(
            home, job, key, now, awaited=True, input=body, source=f"webhook, event: {event}" if event else "webhook"
        )
