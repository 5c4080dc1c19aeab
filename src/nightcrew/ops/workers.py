"""The processes that are working on a database."""

from collections import Counter
from typing import Any

from sqlalchemy import func, select

from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.runs.tables import runs

_IN_FLIGHT = select(runs.c.owner, func.count().label("runs")).where(runs.c.owner.is_not(None)).group_by(runs.c.owner)


def describe(home: Home) -> list[dict[str, Any]]:
    """The JSON of each daemon, with its workers' runs, and of each command that has runs in flight."""
    in_flight = Counter({row["owner"]: row["runs"] for row in home.db.rows(_IN_FLIGHT)})
    found: dict[tuple[str, int], dict[str, Any]] = {}
    workers = []
    for owner in owners.alive(home):
        name, _, host = owner["id"].partition("@")
        pid, _, *daemon = name.split("-")
        if daemon:
            workers.append(((host, int(daemon[0])), int(pid), in_flight[owner["id"]]))
        elif owner["queues"] or in_flight[owner["id"]]:
            labels = [queue.removeprefix("label:") for queue in owner["queues"] if queue.startswith("label:")]
            found[host, int(pid)] = {
                "id": owner["id"],
                "host": host,
                "pid": int(pid),
                "kind": "daemon" if owner["queues"] else "command",
                "labels": labels,
                "running": in_flight[owner["id"]],
                "worker_pids": [],
            }
    for key, worker_pid, running in workers:
        if key in found:
            found[key]["running"] += running
            found[key]["worker_pids"].append(worker_pid)
    return list(found.values())
