"""PostgreSQL, for a cluster."""

import asyncio
import selectors
import time
from functools import partial
from typing import Any, Self

import psycopg
from sqlalchemy import create_engine
from sqlalchemy.event import listen
from sqlalchemy.exc import DisconnectionError

from nightcrew.store.dialect import Dialect
from nightcrew.text import one_line

RESTART_PATIENCE = 30.0
CONNECT_TIMEOUT = 10
# One lock for all writers gives SQLite's guarantees, so no caller has to reason about two kinds of isolation.
_BEGIN = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('nightcrew'), hashtext(current_schema()))"


class AsyncConnection(psycopg.AsyncConnection[Any]):
    """Shakes hands in a thread, since the event loop stands still while `open_connection` waits for the server.

    A server that is stopping waits a minute for a half-made connection, so the two would wait for each other.
    """

    @classmethod
    async def connect(cls, conninfo: str = "", **options: Any) -> Self:
        connect = partial(super().connect, conninfo, connect_timeout=CONNECT_TIMEOUT, **options)
        return await asyncio.to_thread(lambda: asyncio.run(connect()))


def postgres(url: str, patience: float) -> Dialect:
    give_up_at: float | None = 0.0  # a server that was never reached is not waited for

    def open_connection() -> psycopg.Connection[Any]:
        """Wait out a restart of the server, so that a paid reply or a tool's result is not lost to it."""
        nonlocal give_up_at
        while True:
            try:
                connection = psycopg.connect(url, autocommit=True, connect_timeout=CONNECT_TIMEOUT, keepalives_idle=60)
                connection.execute(f"SET idle_in_transaction_session_timeout = {round(patience * 1000)}")
            except psycopg.OperationalError:
                give_up_at = time.monotonic() + RESTART_PATIENCE if give_up_at is None else give_up_at
                if time.monotonic() > give_up_at:
                    raise
                time.sleep(0.2)
            else:
                give_up_at = None
                return connection

    def explain(error: BaseException | None) -> str:
        said = one_line(str(error).replace(url, "…"), 300)
        return f"Cannot use the PostgreSQL database: {said} Check `database_url`, and that the server is up."

    options = {"isolation_level": "AUTOCOMMIT", "max_overflow": -1, "use_native_hstore": False}
    engine = create_engine("postgresql+psycopg://", creator=open_connection, **options)
    listen(engine, "checkout", _require_open)
    return Dialect(engine, _BEGIN, "SELECT 'ok'", explain)


def _require_open(connection: psycopg.Connection[Any], *_: object) -> None:
    """An idle connection has something to read only if the server has hung up. A ping would cost a round trip."""
    with selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        if selector.select(0):
            raise DisconnectionError
