"""Moving every table from one database to another, of the same kind or not."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import JSON, Connection, Table, Text, cast, column, func, select, table

from nightcrew.errors import StoreError
from nightcrew.runs.blobs import chunks
from nightcrew.runs.heartbeat import workers
from nightcrew.store.database import Database
from nightcrew.store.driver import sqlite3
from nightcrew.store.schema import metadata, version

ROWS_A_STEP, CHUNKS_A_STEP = 500, 32


def tables() -> list[Table]:
    """Those with lasting data, each after those that it refers to. The features must have been imported."""
    return [found for found in metadata.sorted_tables if found not in (version, workers)]


def count_rows(database: Database) -> dict[str, int]:
    return {found.name: database.value(select(func.count()).select_from(found)) for found in tables()}


def snapshot(database: Database, path: Path) -> None:
    """Write one moment of the database to a new SQLite file."""
    with database.dialect.engine.connect() as source:
        if isinstance(driver := source.connection.driver_connection, sqlite3.Connection):
            # Copying pages takes a fraction of the time of reading rows.
            try:
                with closing(sqlite3.connect(path)) as target:
                    target.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=OFF")
                    driver.backup(target)
            except sqlite3.Error as error:
                raise StoreError(database.dialect.explain(error)) from error
            return
        copy = Database(path, define_tables=lambda: None)
        with source.execution_options(isolation_level="REPEATABLE READ").begin(), copy.write() as connection:
            replace_rows(source, connection)
        copy.dialect.engine.dispose()


def replace_rows(source: Connection, target: Connection) -> None:
    """Inside a transaction of `target`. Its tables are made anew, since an append-only one refuses a DELETE."""
    for found in reversed(tables()):
        found.drop(target)
    for found in tables():
        found.create(target)
    for found in tables():
        # JSON travels as its text, which keeps SQL's NULL and JSON's null apart.
        as_text = {each.name for each in found.c if isinstance(each.type, JSON)}
        read = select(*(cast(each, Text).label(each.name) if each.name in as_text else each for each in found.c))
        write = table(found.name, *(column(each.name, None if each.name in as_text else each.type) for each in found.c))
        step = CHUNKS_A_STEP if found is chunks else ROWS_A_STEP
        for rows in source.execute(read.execution_options(yield_per=step)).mappings().partitions():
            target.execute(write.insert(), [dict(row) for row in rows])
        if target.dialect.name == "postgresql" and (key := found.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(found.name, key.name)
            target.execute(select(func.setval(sequence, func.coalesce(func.max(key), 0) + 1, False)))


def is_damaged(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")
    except sqlite3.Error as error:
        return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
