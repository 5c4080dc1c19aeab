"""Sending a result that has not arrived along the routes that its job has now."""

from typing import Any

from sqlalchemy import select

from nightcrew.delivery import outbox
from nightcrew.delivery.channels import Message
from nightcrew.delivery.routes import Route, resolve_routes
from nightcrew.errors import ConflictError
from nightcrew.home import Home
from nightcrew.jobs.tables import jobs
from nightcrew.runs.spec import RunSpec
from nightcrew.runs.tables import runs

_sent = outbox.outbox.c


def with_jobs(home: Home, deliveries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each with its `job`, and the `new_routes` that `reroute` would take."""
    of_runs = select(runs.c.id, runs.c.job).where(runs.c.id.in_({each["run_id"] for each in deliveries}))
    names = {row["id"]: row["job"] for row in home.db.rows(of_runs)}
    routes = _new_routes(home, [each["id"] for each in deliveries])
    return [
        each | {"job": names.get(each["run_id"]), "new_routes": home.env.mask([*map(str, routes.get(each["id"], ()))])}
        for each in deliveries
    ]


def reroute(home: Home, prefix: str) -> list[str]:
    """Dismiss a delivery, and queue its message on the new routes. Returns the new deliveries' ids."""
    with home.db.write():
        delivery = home.db.complete(_sent.id, prefix, "delivery")
        if not (routes := _new_routes(home, [delivery]).get(delivery)):
            raise ConflictError(f"No new route has replaced that of {prefix}. Change its job's --output first.")
        [row] = home.db.rows(select(_sent.message, _sent.run_id).where(_sent.id == delivery, _sent.part == 0))
        outbox.dismiss(home, delivery)
        return outbox.post(home, routes, Message.load(row["message"]), kind="result", run_id=row["run_id"])


def _new_routes(home: Home, ids: list[str]) -> dict[str, list[Route]]:
    """For the results whose route their job has dropped: those that the job has gained since."""
    query = (
        select(_sent.id, _sent.target, runs.c.spec["output"].as_string().label("then"), jobs.c.spec)
        .join_from(outbox.outbox, runs)
        .join(jobs, jobs.c.id == runs.c.job_id)
        .where(_sent.id.in_(ids), _sent.part == 0, _sent.kind == "result", _sent.message.is_not(None))
    )
    found = {}
    for row in home.db.rows(query):
        run = row["spec"]["run"]
        if run["output"] != row["then"]:
            place = RunSpec(cwd=run.get("cwd", "/"))
            now, then = (resolve_routes(text, place) for text in (run["output"], row["then"]))
            if Route.of(row["target"]) not in now:
                found[row["id"]] = [route for route in now if route not in then]
    return found
