"""One way to read and write, the same on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Column, Connection, Executable, RowMapping, inspect, select
from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError

from nightcrew.errors import NotFoundError, StoreError, UsageError
from nightcrew.store.dialect import Dialect
from nightcrew.store.engines import connect
from nightcrew.store.schema import FORMAT, metadata, version

Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


class _Transaction(threading.local):
    connection: Connection | None = None
    after_commit: dict[Callable[..., object], tuple[object, ...]]


class Database:
    """Every method raises StoreError when the disk or the server fails.

    Writers take turns, so what a transaction reads stays true until it commits. Never `await` inside one.
    """

    def __init__(
        self,
        location: Path | str,
        define_tables: Callable[[], object],
        patience: float = 30,
        before_upgrade: Callable[["Database"], object] = lambda db: None,
    ) -> None:
        """`patience` is how long, on a server, one machine's frozen transaction may hold up the others."""
        self.dialect: Dialect = connect(location, patience)
        self.shared = isinstance(location, str)  # other machines may use it too
        self._current = _Transaction()
        if self._format() != FORMAT:
            define_tables()
            self._create_or_upgrade(before_upgrade)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction. One that is opened inside another joins it."""
        if self._current.connection is not None:
            yield self._current.connection
            return
        with self._connection() as connection:
            connection.exec_driver_sql(self.dialect.begin)
            self._current.connection, self._current.after_commit = connection, {}
            try:
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                connection.invalidate()  # closing rolls back, whatever state the fault left it in
                raise
            finally:
                self._current.connection = None
        self.take_after_commit()()

    @contextmanager
    def step(self) -> Iterator[None]:
        """One transaction of many, and then as long a rest.

        SQLite keeps no queue of writers: one that waits gets in only if it looks while the lock is free.
        """
        with self.write():
            began = time.monotonic()
            yield
        if self._current.connection is None:
            time.sleep(time.monotonic() - began)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """A part of a transaction that can fail by itself."""
        with self.write() as connection:
            actions = dict(self._current.after_commit)
            connection.exec_driver_sql("SAVEPOINT part")
            try:
                yield
            except OperationalError:
                raise
            except Exception:
                connection.exec_driver_sql("ROLLBACK TO part")
                self._current.after_commit = actions
                raise
            connection.exec_driver_sql("RELEASE part")

    def after_commit(self, action: Callable[..., object], *items: object) -> None:
        """An action that a transaction asks for many times is called once, with all the items."""
        if self._current.connection is None:
            action(*items)
        else:
            self._current.after_commit[action] = self._current.after_commit.get(action, ()) + items

    def take_after_commit(self) -> Callable[[], None]:
        """Leave it to the caller to call the transaction's actions."""
        actions, self._current.after_commit = self._current.after_commit, {}

        def call_them() -> None:
            for action, items in actions.items():
                action(*items)

        return call_them

    def execute(self, statement: Executable, parameters: Parameters = None) -> int:
        """Write, and return how many rows that touched."""
        with self.write() as connection:
            return connection.execute(statement, parameters).rowcount

    def signal(self, statement: Executable) -> None:
        """Execute at once, outside any transaction and its turn to write. Only for heartbeats and wake-ups."""
        with self._new_connection() as connection:
            connection.execute(statement)

    def rows(self, query: Executable, parameters: Parameters = None) -> Sequence[RowMapping]:
        with self._connection() as connection:
            return connection.execute(query, parameters).mappings().all()

    def row(self, query: Executable, parameters: Parameters = None) -> RowMapping | None:
        return next(iter(self.rows(query, parameters)), None)

    def values(self, query: Executable, parameters: Parameters = None) -> Sequence[Any]:
        with self._connection() as connection:
            return connection.execute(query, parameters).scalars().all()

    def value(self, query: Executable, parameters: Parameters = None) -> Any:
        return next(iter(self.values(query, parameters)), None)

    def complete(self, column: Column[Any], prefix: str, kind: str) -> str:
        """The one id that starts with `prefix`."""
        query = (
            select(column)
            .where(column >= prefix, column < prefix + "zz", column.startswith(prefix, autoescape=True))
            .distinct()
            .limit(2)
        )
        found = self.values(query) if prefix.isascii() and prefix.replace("_", "").isalnum() else []
        if not found:
            raise NotFoundError(f"No {kind} has an id that starts with '{prefix}'.")
        if len(found) > 1:
            raise UsageError(f"More than one {kind} has an id that starts with '{prefix}'. Type more of it.")
        return str(found[0])

    def check(self) -> str:
        """Look for damage, and say what kind of database this is."""
        with self._connection() as connection:
            if (verdict := connection.exec_driver_sql(self.dialect.check).scalar()) != "ok":
                raise StoreError(f"The database is damaged: {verdict}. Restore a backup.")
            release = ".".join(map(str, connection.dialect.server_version_info or ()))
            return f"{connection.dialect.name} {release}, format {FORMAT}"

    def _connection(self) -> AbstractContextManager[Connection]:
        return self._new_connection() if self._current.connection is None else nullcontext(self._current.connection)

    @contextmanager
    def _new_connection(self) -> Iterator[Connection]:
        try:
            with self.dialect.engine.connect() as connection:
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise StoreError(self.dialect.explain(error.orig)) from error

    def _format(self) -> str | None:
        with self._connection() as connection:
            return connection.scalar(select(version)) if inspect(connection).has_table(version.name) else None

    def _create_or_upgrade(self, before_upgrade: Callable[["Database"], object]) -> None:
        with self.write() as connection:
            found = self._format()  # again: another command may have been first
            if found is None:
                metadata.create_all(connection)
                connection.execute(version.insert().values(version_num=FORMAT))
            elif found > FORMAT:
                raise StoreError(f"A newer nightcrew wrote this database (format {found}). Upgrade nightcrew.")
            elif found < FORMAT:
                from nightcrew.store.migrations import upgrade

                before_upgrade(self)
                upgrade(connection)


def in_pages(ids: Iterable[str], size: int = 500) -> Iterator[list[str]]:
    """For `IN (…)`, since a statement takes only so many parameters."""
    rest = iter(ids)
    while page := list(islice(rest, size)):
        yield page
