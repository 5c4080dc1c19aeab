"""What a contained command may do, and the paths of this machine that follow from it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nightcrew.backends.walls import private
from nightcrew.backends.walls.private import within
from nightcrew.runs.spec import RunSpec

HOME_DEPTH = 3


@dataclass(frozen=True)
class Walls:
    """It reads all but private paths, writes the workdir and a temporary folder, and reaches `hosts`."""

    workdir: Path
    read: tuple[Path, ...] = ()  # private paths that it may read
    write: tuple[Path, ...] = ()  # beyond the workdir
    hosts: tuple[str, ...] = ()
    read_only: bool = False  # for known read-only commands: no writes and no sockets, but `ps` sees the machine
    search: tuple[Path, ...] = ()  # more places to look for .env files in
    shown_at: Path | None = None  # if `workdir` is a throwaway copy: its original, where bubblewrap shows it
    online: bool = False  # under bubblewrap, it has the machine's own network

    @classmethod
    def of(cls, spec: RunSpec) -> "Walls":
        """What a run's persona and options ask for. A persona's relative paths start at the workdir."""
        workdir = spec.local_path(spec.workdir).resolve()
        persona = spec.persona_copy.settings.get("walls", {}) if spec.persona_copy else {}

        def real(key: str, options: list[str]) -> tuple[Path, ...]:
            given = [workdir / os.path.expanduser(path) for path in persona.get(key, [])]  # noqa: PTH111
            spelt = [Path(os.path.normpath(path)) for path in (*given, *map(spec.local_path, options))]
            # A link that an earlier run left in the workdir must not turn a name there into a way out.
            return tuple(p.resolve() for p in spelt if within(p.resolve(), [workdir]) or not within(p, [workdir]))

        hosts = tuple(dict.fromkeys([*persona.get("hosts", []), *spec.allow_host]))
        return cls(workdir, real("read", spec.allow_read), real("write", spec.allow_write), hosts)


def is_contained(spec: RunSpec) -> bool:
    approval = spec.persona_copy.settings.get("approval", {}) if spec.persona_copy else {}
    return bool(approval.get("default_policy") == "contained")


@dataclass(frozen=True)
class Plan:
    walls: Walls
    writable: list[Path]
    hidden: list[Path]
    repositories: list[Path]  # each `.git` that lies in a writable folder
    state: Path  # nightcrew's home


def _shared_with_repository(workdir: Path, writable: list[Path]) -> list[Path]:
    """What a commit in a linked work tree writes. The repository must name the tree too, as no command can make it."""
    with suppress(OSError, ValueError):
        own = (workdir / (workdir / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        linked = (
            own.parent.name == "worktrees" and (own / (own / "gitdir").read_text().strip()).resolve().parent == workdir
        )
        if linked and not within(own.parent, writable):
            return [
                path
                for path in (own, *(own.parents[1] / name for name in ("objects", "refs", "logs")))
                if path.exists()
            ]
    return []


def _nearby(workdir: Path) -> set[Path]:
    """The .env files of the user's other projects."""
    return private.search([Path.home().resolve()], HOME_DEPTH).private | private.search([workdir.parent], 1).private


class Surveyor:
    """Makes one run's plans, and keeps what is slow to find out."""

    def __init__(self, state: Path) -> None:
        self._state = state.resolve()
        self.histories = cache(private.histories)
        self._nearby = cache(_nearby)

    def plan(self, walls: Walls) -> Plan:
        writable = [] if walls.read_only else [path for path in (walls.workdir, *walls.write) if path.exists()]
        own, named = private.search(writable), private.search(walls.search)
        writable += _shared_with_repository(walls.workdir, writable) if writable and not walls.shown_at else []
        secret = {
            *private.stores(self._state),
            *self._nearby(walls.shown_at or walls.workdir),
            *own.private,
            *named.private,
        }
        if not walls.read_only:  # for read-only commands, policy sees whether git is asked for its history
            for folder in (walls.workdir, *walls.search, *(git.parent for git in own.repositories)):
                secret.update(self.histories(folder))
        hidden: list[Path] = []
        for path in sorted(secret):
            if not within(path, [*walls.read, *hidden[-1:]]) and os.access(path, os.F_OK):
                hidden.append(path)
        return Plan(walls, writable, hidden, sorted(own.repositories), self._state)
