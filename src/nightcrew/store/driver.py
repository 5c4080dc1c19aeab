"""A current SQLite. Python's own may be one that corrupts a WAL database with several writers.

Import it from here only: two copies of SQLite in one process release each other's locks on a file.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlite3
else:
    from pysqlite3 import dbapi2 as sqlite3

__all__ = ["sqlite3"]
