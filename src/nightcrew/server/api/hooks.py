import math
import time
from collections import defaultdict, deque
from typing import Annotated

from fastapi import Depends, Header, Request, Response

from nightcrew.jobs import jobs, slots, webhooks
from nightcrew.policy import access
from nightcrew.server.api.common import Here, Json, routes
from nightcrew.server.errors import RefusalError

CALLS_A_MINUTE = 120
EVENT_HEADERS = ("x-github-event", "x-gitlab-event", "x-event-key")
router = routes("webhooks")
Text = Annotated[str, Header()]


class Calls:
    """Each job's latest calls. Only those with its secret count, so a stranger cannot use the allowance up."""

    def __init__(self) -> None:
        self._times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=CALLS_A_MINUTE))

    def count(self, job_id: str) -> None:
        times, now = self._times[job_id], time.monotonic()
        if len(times) == CALLS_A_MINUTE and (wait := math.ceil(times[0] + 60 - now)) > 0:
            message = f"A job takes at most {CALLS_A_MINUTE} calls a minute. Try again in {wait} s."
            raise RefusalError(429, message, headers={"Retry-After": str(wait)})
        times.append(now)


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post("/hooks/{job}", status_code=202)
def call_webhook(
    home: Here,
    request: Request,
    response: Response,
    job: str,
    body: Annotated[bytes, Depends(_body)],
    x_hub_signature_256: Text = "",
    idempotency_key: Text = "",
    x_github_delivery: Text = "",
) -> Json:
    """Start the job with the body as its input. This takes the job's own secret, and not the daemon's token."""
    named, bearer = jobs.where(home, jobs.jobs.c.name == job), access.bearer(request.headers.get("authorization", ""))
    if not (named and webhooks.admits(named[0], body, bearer=bearer, signature=x_hub_signature_256)):
        message = "No job has this name and secret. Send the secret as a bearer token, or sign with it as GitHub does."
        raise RefusalError(401, message, headers={"WWW-Authenticate": "Bearer"})
    event = next(filter(None, map(request.headers.get, EVENT_HEADERS)), "")
    if event in ("ping", "diagnostics:ping"):  # the service tries the hook out
        response.status_code = 200
        return {"job": job, "status": "pong"}
    request.app.state.hook_calls.count(named[0].id)
    text = webhooks.readable(body.decode(errors="replace"), request.headers.get("content-type", ""))
    try:
        run = webhooks.trigger(home, job, text, idempotency_key or x_github_delivery, event)
    except slots.NoRoomError as error:
        raise RefusalError(429, str(error), headers={"Retry-After": "60"}) from None
    # The secret lets a caller start the job, and not read what came of it.
    return {"id": run.id, "run_id": run.id, "job": run.job, "status": run.status, "reason": run.reason}
