"""A prelude: the daemon and the process at work get SIGKILL just before or after a commit.

The commit is a worker's Nth, or the first to record a step.
"""

import os
import signal

from sqlalchemy import Engine, event

side, point = os.environ["DOOM"].split()
daemon = int(os.environ.setdefault("DOOMED_DAEMON", str(os.getpid())))
started_as = os.getpid()
SIGNS = {
    "claim": ("UPDATE runs", "'running'"),
    "system": ("INSERT INTO events", "'system'"),
    "model": ("INSERT INTO events", "'model'"),
    "result": ("INSERT INTO events", "'result'"),
    "answer": ("INSERT INTO events", "The summary."),
    "end": ("INSERT INTO events", "'end'"),
    "drain": ("INSERT INTO events", "from the bus"),
    "sending": ("UPDATE outbox", "owner"),
    "sent": ("UPDATE outbox", "'sent', None, '77:"),
}
commits, due = 0, False


@event.listens_for(Engine, "before_cursor_execute")
def before(connection, cursor, statement, parameters, *_):
    global commits, due
    commits += statement == "COMMIT" and os.getpid() != started_as  # workers are forked
    due |= (
        commits == int(point) if point.isdigit() else all(sign in f"{statement} {parameters}" for sign in SIGNS[point])
    )
    if due and statement == "COMMIT" and side == "before":
        die()


@event.listens_for(Engine, "after_cursor_execute")
def after(connection, cursor, statement, *_):
    if due and statement == "COMMIT":
        die()


def die():
    os.kill(daemon, signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)
