"""The real daemon, which sends itself SIGKILL just before or after a commit: the Nth, or the first to record a step."""

import os
import signal
import sys

from sqlalchemy import Engine, event

from nightcrew.cli.main import main

side, point = sys.argv[1:]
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
    commits += statement == "COMMIT"
    due |= (
        commits == int(point) if point.isdigit() else all(sign in f"{statement} {parameters}" for sign in SIGNS[point])
    )
    if due and statement == "COMMIT" and side == "before":
        os.kill(os.getpid(), signal.SIGKILL)


@event.listens_for(Engine, "after_cursor_execute")
def after(connection, cursor, statement, *_):
    if due and statement == "COMMIT":
        os.kill(os.getpid(), signal.SIGKILL)


sys.argv[1:] = ["daemon", "run", "--quiet"]
main()
