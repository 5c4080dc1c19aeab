"""Group commit. The disk's flush is most of a commit's cost, so writes that are ready at one moment share one."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy.exc import OperationalError

from nightcrew.store.database import Database

LARGEST_GROUP = 100  # so that other processes get their turn to write
T = TypeVar("T")
_Group = list[tuple[Callable[[], Any], asyncio.Future[Any]]]
_forming: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Database, _Group]] = WeakKeyDictionary()


async def in_shared_commit(db: Database, write: Callable[[], T]) -> T:
    """Like calling `write` in a transaction of its own: if it raises, only what it wrote is undone."""
    loop = asyncio.get_running_loop()
    groups = _forming.setdefault(loop, {})
    if db not in groups or len(groups[db]) >= LARGEST_GROUP:
        groups[db] = []
        loop.call_soon(_commit, db, groups, groups[db])
    done: asyncio.Future[T] = loop.create_future()
    groups[db].append((partial(copy_context().run, write), done))
    return await done


def _commit(db: Database, groups: dict[Database, _Group], group: _Group) -> None:
    if groups.get(db) is group:
        del groups[db]
    waiting = {done: write for write, done in group if not done.cancelled()}
    results = {}
    try:
        with db.write():
            for done, write in waiting.items():
                try:
                    with db.savepoint():
                        results[done] = write()
                except Exception as error:
                    if isinstance(error, OperationalError):  # the database itself has failed, and so have they all
                        raise
                    done.set_exception(error)
    except Exception as error:
        for done in waiting:
            if not done.done():
                done.set_exception(error)
    else:
        for done, result in results.items():
            done.set_result(result)
