"""Group commit. The disk's flush is most of a commit's cost, so writes that are ready at one moment share one.

A commit on a server also waits for the network and for other machines, so there a thread makes it.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy.exc import OperationalError

from nightcrew.store.database import Database

LARGEST_GROUP = 100  # so that other processes get their turn to write
LARGEST_ON_A_SERVER = 10  # each of a group's statements crosses the network
T = TypeVar("T")


@dataclass
class _Write:
    call: Callable[[], Any]
    done: asyncio.Event
    result: Any = None
    error: Exception | None = None


_lines: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Database, list[_Write]]] = WeakKeyDictionary()
_writers = ThreadPoolExecutor(thread_name_prefix="writer")


async def in_shared_commit(db: Database, call: Callable[[], T]) -> T:
    """Like calling `call` in a transaction of its own: if it raises, only what it wrote is undone.

    It may be called in another thread. A cancel waits for its commit.
    """
    loop = asyncio.get_running_loop()
    lines = _lines.setdefault(loop, {})
    if db not in lines:
        loop.call_soon(_next_group, db, lines)
    lines.setdefault(db, []).append(write := _Write(partial(copy_context().run, call), asyncio.Event()))
    try:
        await write.done.wait()
    except asyncio.CancelledError:
        await write.done.wait()
        raise
    if write.error:
        raise write.error
    result: T = write.result
    return result


def _next_group(db: Database, lines: dict[Database, list[_Write]]) -> None:
    loop, size = asyncio.get_running_loop(), LARGEST_ON_A_SERVER if db.shared else LARGEST_GROUP
    group, lines[db] = lines[db][:size], lines[db][size:]

    def finish(commit: Callable[[], Callable[[], None]]) -> None:
        try:
            after_commit = commit()
            after_commit()
        except Exception as error:
            for write in group:
                write.error = write.error or error
        for write in group:
            write.done.set()
        if lines[db]:
            loop.call_soon(_next_group, db, lines)
        else:
            del lines[db]

    if db.shared:
        loop.run_in_executor(_writers, _commit, db, group).add_done_callback(lambda made: finish(made.result))
    else:
        finish(partial(_commit, db, group))


def _commit(db: Database, group: list[_Write]) -> Callable[[], None]:
    """Returns the actions that follow it, which belong in the event loop's thread."""
    with db.write():
        for write in group:
            try:
                with db.savepoint() if len(group) > 1 else nullcontext():
                    write.result = write.call()
            except Exception as error:
                if len(group) == 1 or isinstance(error, OperationalError):  # the database has failed them all
                    raise
                write.error = error
        return db.take_after_commit()
