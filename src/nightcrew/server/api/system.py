"""Health, metrics, and the small operations that have no family of routes."""

import time
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Table, func, select

from nightcrew.budget import accounts, ledger
from nightcrew.delivery import outbox
from nightcrew.home import Home
from nightcrew.jobs import rerouting
from nightcrew.jobs.jobs import jobs
from nightcrew.jobs.timer import pulse
from nightcrew.memory.store import Memory
from nightcrew.ops import spending, workers
from nightcrew.ops.report import report
from nightcrew.policy import audit, personas
from nightcrew.runs.outcome import STATUSES
from nightcrew.runs.tables import runs
from nightcrew.server.api.common import Here, Json, Limit, Options, routes
from nightcrew.units import NANO, iso, parse_duration, parse_since

router, _closed = APIRouter(), routes("system")
Base = Annotated[int | None, Query(ge=0, le=10**9, description="The version that you saw. Later writes are kept.")]


@router.get("/health", tags=["system"])
@router.head("/health", include_in_schema=False)  # what uptime monitors send
def health() -> Json:
    return {"status": "ok"}


class Figures(Collector):
    def __init__(self, home: Home) -> None:
        self._home = home

    def collect(self) -> Iterator[Metric]:
        home = self._home
        yield self._by_status("runs", runs, *STATUSES)
        yield self._by_status("jobs", jobs, "active", "paused", "done")
        yield self._by_status(
            "deliveries", outbox.outbox, "pending", "sent", "unconfirmed", "failed", "dismissed", "suppressed"
        )
        spent = CounterMetricFamily("nightcrew_spend_usd", "What model calls have cost.", labels=["persona"])
        for persona in personas.ids(home):
            spent.add_metric([persona], ledger.spend(home, persona).lifetime / NANO)
        yield spent
        if pulse(home).exists():
            tick = pulse(home).stat().st_mtime
            yield GaugeMetricFamily("nightcrew_timer_last_tick_timestamp_seconds", "When the timer last ticked.", tick)

    def _by_status(self, name: str, table: Table, *statuses: str) -> Metric:
        rows = self._home.db.rows(select(table.c.status, func.count().label("rows")).group_by(table.c.status))
        family = GaugeMetricFamily(f"nightcrew_{name}", f"Stored {name}, by status.", labels=["status"])
        for status, count in (dict.fromkeys(statuses, 0) | {row["status"]: row["rows"] for row in rows}).items():
            family.add_metric([status], count)
        return family


@_closed.get("/metrics", response_class=Response)
def metrics(home: Here) -> Response:
    """In Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(Figures(home))
    ProcessCollector(registry=registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@_closed.get("/api/report")
def show_report(home: Here, since: str = "24h") -> Json:
    return report(home, time.time() - parse_duration(since))


@_closed.get("/api/workers")
def list_workers(home: Here) -> list[Json]:
    return workers.describe(home)


@_closed.get("/api/audit")
def list_audit(
    home: Here,
    run: str | None = None,
    tool: str | None = None,
    outcome: str | None = None,
    search: str = "",
    before: Annotated[int | None, Query(ge=1, le=10**15)] = None,
    limit: Limit = 50,
) -> list[Json]:
    """Newest first. For the next page, give the last row's id as `before`."""
    return audit.newest(home, limit, words=search, before=before, run_id=run, tool=tool, outcome=outcome)


@_closed.post("/api/audit/verify")
def verify_audit(home: Here) -> Json:
    return audit.verify(home)


@_closed.get("/api/budget")
def show_overall_budget(home: Here) -> Json:
    """The budget over all personas."""
    return accounts.show(home)


@_closed.get("/api/budget/spend")
def show_spend(home: Here, by: spending.By = "job", since: str = "30d") -> list[Json]:
    """Where the money went."""
    return spending.spend(home, by, parse_since(since, home.zone))


@_closed.put("/api/budget")
def replace_overall_budget(home: Here, caps: Json) -> Json:
    """A cap that is left out is cleared."""
    return accounts.replace(home, None, caps)


@_closed.get("/api/deliveries")
def list_deliveries(home: Here, status: outbox.Status | None = None, limit: Limit = 20) -> list[Json]:
    return outbox.deliveries(home, *([outbox.outbox.c.status == status] if status else []), limit=limit)


@_closed.post("/api/deliveries/{id}/retry")
def retry_delivery(home: Here, id: str, reroute: bool = False) -> Json:
    """With `reroute`, it goes where its job now sends results."""
    return {"queued": rerouting.reroute(home, id) if reroute else outbox.retry(home, id)}


@_closed.post("/api/deliveries/{id}/dismiss")
def dismiss_delivery(home: Here, id: str) -> Json:
    return {"dismissed": outbox.dismiss(home, id)}


@_closed.get("/api/memory/{namespace}")
def show_memory(home: Here, namespace: str) -> Json:
    latest = Memory(home, namespace).history(1)
    return {
        "namespace": namespace,
        "text": latest[0].text if latest else "",
        "version": latest[0].version if latest else 0,
    }


@_closed.put("/api/memory/{namespace}")
def replace_memory(
    home: Here, namespace: str, body: Annotated[Json, Options("Memory", {"text": str}, ["text"])], base: Base = None
) -> Json:
    Memory(home, namespace).replace(body["text"], base, "person")
    return show_memory(home, namespace)


@_closed.get("/api/memory/{namespace}/versions")
def list_memory_versions(home: Here, namespace: str, limit: Limit = 20) -> list[Json]:
    return [vars(version) | {"at": iso(version.at, home.zone)} for version in Memory(home, namespace).history(limit)]


@_closed.post("/api/memory/{namespace}/versions/{version}/restore")
def restore_memory(
    home: Here, namespace: str, version: Annotated[int, Path(ge=1, le=10**9)], base: Base = None
) -> Json:
    (memory := Memory(home, namespace)).restore(version, base)
    return {"namespace": namespace, "text": memory.read()}


router.include_router(_closed)
