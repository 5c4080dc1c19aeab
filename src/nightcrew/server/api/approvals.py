"""The approval queue, at hal0's paths and in its shapes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi.sse import EventSourceResponse

from nightcrew.errors import ConflictError, NotFoundError
from nightcrew.home import Home
from nightcrew.policy import approvals, grants
from nightcrew.policy.approvals import Approval
from nightcrew.server.api.common import Here, Json, Options, routes
from nightcrew.server.errors import coded

POLL = 0.25
COMMIT_DELAY = 60.0  # how long after its own timestamp an entry may become visible
router = routes("approvals", "/api/agent/approvals")
Approving = Annotated[Json | None, Options("Approving", {"always": bool, "pattern": bool})]
Denying = Annotated[Json | None, Options("Denying", {"reason": str})]
Answering = Annotated[Json, Options("Answering", {"text": str}, ["text"])]
_HISTORY = {
    "pending": ["enqueued"],
    "denied": ["enqueued", "denied"],
    "approved": ["enqueued", "approved"],
    "executed": ["enqueued", "approved", "executed"],
    "failed": ["enqueued", "approved", "failed"],
}


@router.get("")
def list_approvals(home: Here) -> Json:
    """Those that are pending, oldest first."""
    return {"approvals": [approval.entry() for approval in approvals.pending(home)]}


@router.get("/events", response_class=EventSourceResponse)
async def follow_approvals(home: Here) -> AsyncIterator[Json]:
    """A `snapshot` for each pending entry, and then each change as `{kind, entry}`."""
    known = await asyncio.to_thread(_watched, home, {})
    for approval in known.values():
        if approval.state == "pending":
            yield {"kind": "snapshot", "entry": approval.entry()}
    while True:
        await asyncio.sleep(POLL)
        before, known = known, await asyncio.to_thread(_watched, home, known)
        for approval in known.values():
            told = len(_HISTORY[before[approval.id].state]) if approval.id in before else 0
            for kind in _HISTORY[approval.state][told:]:
                yield {"kind": kind, "entry": approval.entry()}


def _watched(home: Home, known: dict[str, Approval]) -> dict[str, Approval]:
    """The entries that are new, or may have changed."""
    column = approvals.approvals.c
    unsettled = [approval.id for approval in known.values() if approval.state in ("pending", "approved")]
    wanted = (column.state == "pending") | column.id.in_(unsettled) | (column.enqueued_at > time.time() - COMMIT_DELAY)
    return {approval.id: approval for approval in reversed(approvals.newest(home, wanted))}


@router.post("/{id}/approve")
def approve(home: Here, id: str, options: Approving = None) -> Json:
    """With `always`, the same call is let through from now on; with `pattern`, those that fit its `patterns`."""
    return _decided(approvals.approve, home, id, **{name: bool(value) for name, value in (options or {}).items()})


@router.post("/{id}/deny")
def deny(home: Here, id: str, options: Denying = None) -> Json:
    return _decided(approvals.deny, home, id, **options or {})


@router.post("/{id}/answer")
def answer(home: Here, id: str, options: Answering) -> Json:
    """For an entry that is a question."""
    return _decided(approvals.answer, home, id, **options)


@router.get("/grants")
def list_grants(home: Here) -> list[Json]:
    return grants.listed(home)


@router.delete("/grants/{id}")
def revoke_grant(home: Here, id: str) -> Json:
    """Take back what `always` granted."""
    return grants.revoke(home, id, by="web")


def _decided(decide: Callable[..., Approval], home: Home, id: str, **options: Any) -> Json:
    with coded({NotFoundError: "approvals.not_found", ConflictError: "approvals.already_resolved"}):
        return {"approval": decide(home, id, by="web", **options).entry()}
