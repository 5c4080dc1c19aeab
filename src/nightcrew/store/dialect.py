"""What differs from one database to another."""

from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Engine


@dataclass(frozen=True)
class Dialect:
    engine: Engine
    begin: str  # opens a transaction, and waits until it is the only writer
    check: str  # a query that gives "ok", or names the damage
    explain: Callable[[BaseException | None], str]
