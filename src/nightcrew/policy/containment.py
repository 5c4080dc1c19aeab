"""The walls that a persona and a run's options ask for, and whether they stand where the run works."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import replace

from nightcrew.backends.base import backend_of
from nightcrew.backends.local import LocalBackend
from nightcrew.backends.walls import enclosure, landlock
from nightcrew.backends.walls.plan import Walls, is_contained
from nightcrew.home import Home
from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.policy.personas import Persona
from nightcrew.runs.executors import BuiltIn
from nightcrew.runs.feature import Finding
from nightcrew.runs.session import Session

INSTRUCTIONS = (
    "Your commands run inside walls: they write only the workdir and $TMPDIR, read no keys or .env files, and reach "
    "{hosts}. To run one without walls, set `outside`, which waits for a person."
)


def local_backend(session: Session, needs: object = None) -> LocalBackend | None:
    """The run's backend, if a command with these needs runs on this machine."""
    here = session.spec.backend == "local" or (session.spec.backend == "auto" and not needs)
    return backend if here and isinstance(backend := backend_of(session), LocalBackend) else None


async def shortfall(session: Session, walls: Walls, needs: object = None) -> str | None:
    """Why a command of this run cannot be put inside these walls, if it cannot."""
    if not isinstance(session.executor, BuiltIn):
        return "An outside agent runs its commands itself, where no wall stands."
    if backend := local_backend(session, needs):
        return await asyncio.to_thread(backend.enclosure.shortfall, walls)
    if session.spec.backend == "sandbox" and is_contained(session.spec):
        return "execution.sandbox.network is on." if session.home.config.execution.sandbox.network else None
    return "Walls stand only on the backends local and sandbox."


async def put_up(session: Session, persona: Persona) -> None:
    """Set up the walls. The user's `--check` is contained too, since it runs what the agent has written."""
    if not persona.contained or not isinstance(session.executor, BuiltIn):
        return
    if why := await shortfall(session, walls := Walls.of(session.spec)):
        if not session.resumed:
            session.journal.note(f"Commands that change things will ask. {why}")
        return
    for path in () if session.resumed else walls.write:
        if not path.exists():
            session.journal.note(f"Commands cannot write {path}, though it is allowed: it does not exist. Make it.")
    session.instructions.append(INSTRUCTIONS.format(hosts=", ".join(walls.hosts) or "no host"))
    if backend := local_backend(session):
        backend.walls["check"] = walls


def enclose(session: Session, key: str, name: str, args: dict[str, object], walls: Walls | None) -> None:
    """Have the backend run a call that was let through inside these walls, or inside none."""
    if name == "shell_status" and (backend := local_backend(session)):
        began_inside = os.path.lexists(backend.enclosure.scratch / f"{args.get('id')}.1")
        walls = replace(Walls.of(session.spec), read_only=True) if began_inside else None
        backend.walls[f"{args.get('id')}.status"] = walls
    elif name == SHELL and walls and (backend := local_backend(session)):
        backend.walls[key] = walls
    elif name != SHELL and (walls or name in WRITES) and (backend := local_backend(session)):
        if walls and walls.read_only and (others := backend.walls.get("file")) and others.read_only:
            walls = replace(walls, read=tuple({*walls.read, *others.read}))  # reads run side by side
        backend.walls["file"] = walls


def examine(home: Home) -> Iterator[Finding]:
    match enclosure.kind(home):
        case "bubblewrap":
            yield Finding("walls", "ok", "bubblewrap: files, network, sockets and processes.")
        case "landlock":
            lacks = "`builder` asks in a workdir that holds a private file, and named hosts leave one port open"
            lacks = lacks if landlock.version() >= landlock.SCOPES else "it is too old for `builder`, which asks"
            yield Finding("walls", "warning", f"Landlock alone: {lacks}. Install bubblewrap.")
        case "sandbox-exec":
            yield Finding("walls", "warning", "sandbox-exec, which nightcrew's tests have never run.")
        case None:
            asks = "`builder` asks, and so do read-only commands whose paths cannot be seen"
            mend = "Install bubblewrap, allow user namespaces, and leave execution.walls at auto."
            yield Finding("walls", "warning", f"None stand: {asks}. {mend}")
