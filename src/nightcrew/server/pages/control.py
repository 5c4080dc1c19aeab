"""Approvals, personas and budgets, memory, the audit trail, and workers."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from nightcrew.budget import accounts, ledger
from nightcrew.external.ssh import jobs as remote
from nightcrew.home import Home
from nightcrew.memory import store, versions
from nightcrew.ops import workers
from nightcrew.policy import approvals, audit, grants, personas
from nightcrew.server.api.common import Here, Limit
from nightcrew.server.pages.common import PAGE, page

LISTED = 20
router = APIRouter()


@router.get("/approvals")
def list_approvals(home: Here, request: Request) -> Response:
    approvals.expire_overdue(home)
    pending = approvals.pending(home)
    settled = approvals.newest(home, approvals.approvals.c.state != "pending", limit=LISTED)
    return page(request, "approvals", asking=pending[:LISTED], settled=settled, grants=grants.listed(home))


@router.get("/approvals/{id}")
def show_approval(home: Here, request: Request, id: str) -> Response:
    return page(request, "approval", approval=approvals.expire(home, approvals.find(home, id), wake=True))


def accounts_of(home: Home) -> list[dict[str, Any]]:
    """Each persona with its budget. One whose file is broken has none."""
    described = [personas.describe(home, persona) for persona in personas.ids(home)]
    return [entry | {"account": not entry["error"] and accounts.show(home, entry["id"])} for entry in described]


@router.get("/personas")
def list_personas(home: Here, request: Request) -> Response:
    return page(
        request, "personas", personas=accounts_of(home), overall=accounts.show(home), estimated=ledger.estimates(home)
    )


@router.get("/memory")
def show_memory(home: Here, request: Request, namespace: str = store.DEFAULT, limit: Limit = 10) -> Response:
    stored = versions.namespaces(home)
    names = sorted({namespace, *stored, *(path.parent.name for path in home.path.glob("memory/*/MEMORY.md"))})
    history = store.Memory(home, namespace).history(limit + 1)
    return page(request, "memory", namespace=namespace, names=names, versions=history, limit=limit)


@router.get("/audit")
def show_audit(
    home: Here,
    request: Request,
    outcome: str = "",
    run: str = "",
    q: str = "",
    before: Annotated[int | None, Query(ge=1, le=10**15)] = None,
) -> Response:
    rows = audit.newest(home, PAGE + 1, words=q, before=before, outcome=outcome or None, run_id=run or None)
    filters = {name: value for name, value in {"q": q, "outcome": outcome, "run": run}.items() if value}
    return page(request, "audit", rows=rows[:PAGE], more=len(rows) > PAGE, filters=filters, outcomes=audit.OUTCOMES)


@router.get("/workers")
def list_workers(home: Here, request: Request) -> Response:
    afar = {"hosts": remote.list_hosts(home), "delegated": remote.list_jobs(home, LISTED)}
    return page(request, "workers", workers=workers.describe(home), **afar)
