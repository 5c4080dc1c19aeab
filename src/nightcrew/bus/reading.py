"""A drain only holds its messages. They go once they are handled, and come again if their reader fails or dies.

A holder is a run's id, or a process's name as an owner.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from sqlalchemy import ColumnElement, bindparam, select

from nightcrew.bus.mailboxes import FREE, GROUPS, READABLE, Message, messages, open_mailbox, waiting
from nightcrew.home import Home
from nightcrew.runs import lifecycle, owners, records
from nightcrew.runs.tools import as_text

DRAIN_ROOM = 60_000  # what a model gets at once: below the size at which a result is cut, which would lose messages
_ACKNOWLEDGE = messages.delete().where(messages.c.holder == bindparam("reader"))


def drain(home: Home, name: str | None, holder: str) -> list[Message]:
    """Hold the oldest messages that an agent has room for. Those that have failed come apart from the others."""
    with home.db.write():
        found = waiting(home, _reopened(home, name), READABLE, limit=GROUPS[0])
        alike = takewhile(lambda message: message.failures == found[0].failures, found)
        taken: list[Message] = []
        room = DRAIN_ROOM
        for message in alike:
            room -= len(as_text(message.described()))
            if taken and (room < 0 or len(taken) >= GROUPS[message.failures]):
                break
            taken.append(message)
        _hold(home, holder, _among(taken))
    return taken


@contextmanager
def everything(home: Home, name: str | None) -> Iterator[list[Message]]:
    """For a person, so with those that were set aside. They go when the block ends well."""
    me = owners.me(home)
    with home.db.write():
        taken = waiting(home, _reopened(home, name), FREE)
        _hold(home, me, _among(taken))
    try:
        yield taken
    except BaseException:
        release(home, me, _among(taken), failed=False)
        raise
    acknowledge(home, me, taken)


def hold_again(home: Home, name: str, holder: str, ids: Iterable[str]) -> None:
    """For a run that goes on with messages that it had given back."""
    _hold(home, holder, messages.c.mailbox == name, messages.c.id.in_(ids))


def acknowledge(home: Home, holder: str, only: list[Message] | None = None) -> None:
    home.db.execute(_ACKNOWLEDGE if only is None else _ACKNOWLEDGE.where(_among(only)), {"reader": holder})


def release(home: Home, holder: str, *which: ColumnElement[bool], failed: bool) -> None:
    held = messages.update().where(messages.c.holder == holder, *which)
    home.db.execute(held.values(holder=None, failures=messages.c.failures + int(failed)))


def _hold(home: Home, holder: str, *which: ColumnElement[bool]) -> None:
    home.db.execute(messages.update().where(FREE, *which).values(holder=holder))


def _among(taken: list[Message]) -> ColumnElement[bool]:
    return messages.c.seq.in_([message.seq for message in taken])


def _reopened(home: Home, name: str | None) -> str:
    """The mailbox, with the messages of dead readers back in it."""
    name = open_mailbox(home, name)
    for holder in home.db.values(select(messages.c.holder).where(messages.c.mailbox == name, ~FREE).distinct()):
        if not _is_alive(home, holder):
            release(home, holder, failed=True)
    return name


def _is_alive(home: Home, holder: str) -> bool:
    lifecycle.reap(home)
    if run := records.get_or_none(home, holder):
        root = records.get(home, run.root)
        return not (root.finished or (root.status == "interrupted" and root.wake_at is None))
    return owners.is_alive(home, holder)
