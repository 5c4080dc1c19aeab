"""The processes that are working on a database."""

from typing import Any

from sqlalchemy import func, select

from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.tables import runs


def describe(home: Home) -> list[dict[str, Any]]:
    """The JSON of each daemon, and of each command that has runs in flight."""
    counts = select(runs.c.owner, func.count().label("runs")).where(runs.c.owner.is_not(None)).group_by(runs.c.owner)
    in_flight = {row["owner"]: row["runs"] for row in home.db.rows(counts)}
    return [
        {
            "id": owner["id"],
            "host": owner["id"].partition("@")[2],
            "pid": int(owner["id"].partition("-")[0]),
            "kind": "daemon" if owner["queues"] else "command",
            "labels": [queue.removeprefix("label:") for queue in owner["queues"] if queue.startswith("label:")],
            "running": in_flight.get(owner["id"], 0),
        }
        for owner in owners.alive(home)
        if owner["queues"] or owner["id"] in in_flight
    ]
