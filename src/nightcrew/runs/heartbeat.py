"""Signs of life in a cluster, by the database's clock."""

import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import JSON, Column, Double, RowMapping, String, Table, cast, extract, func, select

from nightcrew.errors import StoreError
from nightcrew.home import Home
from nightcrew.store.schema import Time, metadata

FORGET_AFTER = 86400

workers = Table(
    "workers",
    metadata,
    Column("id", String, primary_key=True),
    Column("queues", JSON, nullable=False),  # those that it takes, if it is a daemon
    Column("seen_at", Time, nullable=False),
    Column("dead_after", Double, nullable=False),  # its own setting, which is what it beats by
)
_NOW = cast(extract("epoch", func.clock_timestamp()), Double)
_SERVER_START = cast(extract("epoch", func.pg_postmaster_start_time()), Double)
# Nobody could beat while the server was down, so after a restart everyone gets their time again.
_IS_BEATING = func.greatest(workers.c.seen_at, _SERVER_START) + workers.c.dead_after > _NOW
_taking: dict[str, list[str]] = {}


def start(home: Home, owner: str) -> None:
    """Beat from a thread, which a busy event loop does not hold up, for as long as the home is in use."""
    _beat(home, owner)
    home.db.signal(workers.delete().where(workers.c.seen_at < _NOW - FORGET_AFTER))
    still_used = weakref.ref(home)

    def keep_beating(pause: float) -> None:
        while current := still_used():
            with suppress(StoreError):
                _beat(current, owner)
            del current
            time.sleep(pause)

    threading.Thread(target=keep_beating, args=(home.config.daemon.dead_after / 5,), daemon=True).start()


def take(home: Home, owner: str, queues: list[str]) -> None:
    _taking[owner] = queues
    _beat(home, owner)


def beating(home: Home, owner: str | None = None) -> Sequence[RowMapping]:
    query = select(workers.c.id, workers.c.queues).where(_IS_BEATING).order_by(workers.c.id)
    return home.db.rows(query.where(workers.c.id == owner) if owner else query)


def forget(home: Home, owner: str) -> None:
    home.db.signal(workers.delete().where(workers.c.id == owner))


def _beat(home: Home, owner: str) -> None:
    from sqlalchemy.dialects.postgresql import insert

    signs = {"seen_at": _NOW, "queues": _taking.get(owner, []), "dead_after": home.config.daemon.dead_after}
    home.db.signal(insert(workers).values(id=owner, **signs).on_conflict_do_update(index_elements=["id"], set_=signs))
