"""Which file a path really names, and which files no run may write."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nightcrew.backends import shell
from nightcrew.backends.base import backend_of
from nightcrew.policy.acts import HOLE, Act, Command, FileUse, tokens
from nightcrew.runs.session import Session

_PROTECTED = (
    "config.yaml",
    ".env",
    "server.token",
    "server.url",
    "personas",
    "agents",
    *(f"nightcrew.db{end}" for end in ("", "-wal", "-shm", "-journal")),
)
_RESOLVE = """real() {
  readlink -f -- "$1" && return
  [ ! -L "$1" ] && [ "$1" != . ] && [ "$1" != / ] && above=$(real "$(dirname -- "$1")") &&
  printf '%s/%s\\n' "${above%/}" "$(basename -- "$1")"
}
for path; do
  case $path in "~") path=$HOME;; "~/"*) path=$HOME/${path#??};; esac
  found=$(real "$path" 2>/dev/null) || found=; printf '%s\\0' "$found"
done"""


async def resolve(session: Session, paths: Iterable[str]) -> dict[str, str]:
    """Each path as the run's backend sees it, with `~`, `..` and links followed. One in doubt is left out."""
    asked = [path for path in dict.fromkeys(paths) if HOLE not in path and "\n" not in path]
    if session.spec.backend in (None, "local"):
        return {path: _here(session, path) for path in asked if not re.match(r"/+(proc|dev)/", _spelt(session, path))}
    done = await shell.own_script(backend_of(session), _RESOLVE, *asked)
    found = zip(asked, str(done.stdout).split("\0"), strict=False) if done.exit_code == 0 else ()
    return {path: posixpath.normpath(real) for path, real in found if real and ".." not in real.split("/")}


def _joined(session: Session, path: str, folder: str = ".") -> Path:
    steps = (re.sub(r"^~(?=/|$)", lambda _: str(Path.home()), step) for step in (folder, path))
    return session.spec.local_path(session.spec.workdir).joinpath(*steps)


def _spelt(session: Session, path: str) -> str:
    return os.path.normpath(_joined(session, path))


def _here(session: Session, path: str, folder: str = ".") -> str:
    return os.path.realpath(_joined(session, path, folder))


def protected_target(session: Session, acts: Sequence[Act], line: str) -> str | None:
    """The file of the home's own that one of the acts would write, or that a command which changes things names."""
    named = {path for act in acts if act.changes for path in _paths_in(session, act, line) if HOLE not in path}
    if not named:
        return None
    home = session.home.path
    guarded = [*(home / name for name in _PROTECTED), *home.glob("personas/*")]
    real_guarded = {Path(os.path.realpath(path)) for path in guarded}
    identities = set(filter(None, map(_identity, guarded)))  # for hard links, and disks that ignore case
    moves = (act for act in acts if isinstance(act, Command) and act.words and act.words[0] in ("cd", "pushd"))
    folders = {".", *(path for act in moves for path in _paths_in(session, act, line) if HOLE not in path)}
    whole_home = {Path(os.path.realpath(home))} - {Path(_here(session, "."))}
    for real in {Path(_here(session, path, folder)) for path in named for folder in folders}:
        within = (real, *real.parents)
        if real in whole_home or real_guarded.intersection(within) or identities.intersection(map(_identity, within)):
            return str(real)
    return None


def _paths_in(session: Session, act: Act, line: str) -> list[str]:
    places = {"HOME": "~", "NIGHTCREW_HOME": str(session.home.path)}
    typed = re.sub(
        r"\$\{?(HOME|NIGHTCREW_HOME)\b\}?", lambda found: places[found[1]], line if act.opaque else act.typed
    )
    plain = tokens(typed.replace('"', "")) + tokens(typed)
    if isinstance(act, Command):
        return [*act.words[1:], *plain]
    return [act.subject, *plain] if isinstance(act, FileUse) else []


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
