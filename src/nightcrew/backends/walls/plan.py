"""What a contained command may do, and the paths of this machine that follow from it."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightcrew.backends.walls import private
from nightcrew.backends.walls.private import within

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


@dataclass(frozen=True)
class Plan:
    walls: Walls
    writable: list[Path]
    hidden: list[Path]
    repositories: list[Path]  # each `.git` that lies in a writable folder
    state: Path  # nightcrew's home


class Surveyor:
    """Makes one run's plans, and keeps what is slow to find out."""

    def __init__(self, state: Path) -> None:
        self._state = state.resolve()
        self._histories: dict[Path, list[Path]] = {}

    @cached_property
    def _in_the_home(self) -> set[Path]:
        return private.search([Path.home().resolve()], HOME_DEPTH).private

    def histories(self, folder: Path) -> list[Path]:
        if folder not in self._histories:
            in_a_repository = any(os.path.lexists(above / ".git") for above in (folder, *folder.parents))
            self._histories[folder] = private.histories(folder) if in_a_repository else []
        return self._histories[folder]

    def plan(self, walls: Walls) -> Plan:
        writable = [] if walls.read_only else [path for path in (walls.workdir, *walls.write) if path.exists()]
        own, named = private.search(writable), private.search(walls.search)
        secret = {*private.stores(self._state), *self._in_the_home, *own.private, *named.private}
        if not walls.read_only:  # for read-only commands, policy sees whether git is asked for its history
            for folder in (walls.workdir, *walls.search, *(git.parent for git in own.repositories)):
                secret.update(self.histories(folder))
        hidden: list[Path] = []
        for path in sorted(secret):
            if not within(path, [*walls.read, *hidden[-1:]]) and os.access(path, os.F_OK):
                hidden.append(path)
        return Plan(walls, writable, hidden, sorted(own.repositories), self._state)
