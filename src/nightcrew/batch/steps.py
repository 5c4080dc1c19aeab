"""Writes that grow with a batch go in steps, so that none holds up the timer."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, select

from nightcrew.batch.tables import PARTIAL, batches, items
from nightcrew.home import Home
from nightcrew.runs import owners

ROWS = 1000
CHARACTERS = 1_000_000
ROWS_TO_CHANGE = 100  # fewer, since their size is not known


def pages(values: Iterable[Any]) -> Iterator[list[Any]]:
    page, size = [], 0
    for value in values:
        page.append(value)
        size += len(str(value))
        if len(page) >= ROWS or size >= CHARACTERS:
            yield page
            page, size = [], 0
    if page:
        yield page


def stretches(home: Home, batch_id: str, *conditions: ColumnElement[bool]) -> Iterator[ColumnElement[bool]]:
    """Conditions that each pick the next few of these items."""
    query = select(items.c.position).where(items.c.batch_id == batch_id, *conditions).order_by(items.c.position)
    last = -1
    while found := home.db.values(query.where(items.c.position > last).limit(ROWS_TO_CHANGE)):
        last = found[-1]
        yield (items.c.batch_id == batch_id) & items.c.position.in_(found)


def sweep(home: Home, before: float = 0) -> Iterator[int]:
    """Delete the batches that were left half added, or ended before then. Yields after each step how many went."""
    over = (batches.c.created_at < before) & (batches.c.finished_at < before)
    for row in home.db.rows(select(batches.c.id, batches.c.owner).where(over | (batches.c.status == PARTIAL))):
        if row["owner"] and owners.is_alive(home, row["owner"]):
            continue
        hide = batches.update().where(batches.c.id == row["id"], over | (batches.c.status == PARTIAL))
        if home.db.execute(hide.values(status=PARTIAL, owner=None)):
            for stretch in stretches(home, row["id"]):
                with home.db.step():
                    home.db.execute(items.delete().where(stretch))
                yield 0
            yield home.db.execute(batches.delete().where(batches.c.id == row["id"]))
