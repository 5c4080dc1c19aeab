"""The throwaway copy of the workdir that a rehearsal and its subagents change."""

import fcntl
import marshal
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nightcrew.backends.walls import enclosure
from nightcrew.backends.walls.bubblewrap import STUB
from nightcrew.backends.walls.private import within
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.workdirs import git
from nightcrew.workdirs.changes import Change
from nightcrew.workdirs.checkpoints import Private, stamp, version_of

MOST_FILES, MOST_BYTES = 250_000, 5 * 10**9
_CHUNK = 1 << 20


class Layer:
    def __init__(self, home: Home, root_id: str, original: Path) -> None:
        self._home, self.original, self._is_private = home, original, Private(home, original)
        self.folder = home.path.resolve() / "rehearsals" / root_id
        self.path = self.folder / "copy"
        self._stamps = self.folder / "stamps"  # of the copy as it was made. Written last

    @property
    def exists(self) -> bool:
        return self._stamps.exists()

    def make(self, opened: tuple[Path, ...]) -> None:
        """Private files are left out, but for those that the run may read. Raises NightcrewError."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.exists:
                return
            try:
                shutil.rmtree(self.path, ignore_errors=True)
                self.path.mkdir()
                stamps = self._fill(lambda path: self._is_private(path) and not within(Path(path), opened))
                (draft := self.folder / "draft").write_bytes(marshal.dumps(stamps))
                draft.replace(self._stamps)
            except OSError as error:
                shutil.rmtree(self.path, ignore_errors=True)
                raise NightcrewError(f"The workdir cannot be copied: {error.strerror}.") from None

    def _fill(self, is_hidden: Callable[[str], bool]) -> dict[str, int]:
        source, target, found, size = str(self.original), str(self.path), [], 0
        for name, status in _walk(
            source, lambda name: is_hidden(source + name) or source + name == str(self.folder.parent)
        ):
            found.append((name, status))
            if len(found) > MOST_FILES or (size := size + status.st_size) > MOST_BYTES:
                raise NightcrewError(f"The workdir holds more than {MOST_FILES:,} files or {MOST_BYTES / 1e9:g} GB.")
        stamps = {}
        for name, status in found:
            with suppress(FileNotFoundError, PermissionError):
                if is_hidden(source + name):
                    # The stub tells the run why it has no key. Landlock cannot hide it in a folder that is written.
                    if stat.S_ISDIR(status.st_mode) or enclosure.kind(self._home) == "landlock":
                        continue
                    shutil.copyfile(STUB / "private", target + name)
                elif stat.S_ISDIR(status.st_mode):
                    os.mkdir(target + name)
                elif stat.S_ISLNK(status.st_mode):
                    os.symlink(os.readlink(source + name), target + name)
                elif stat.S_ISREG(status.st_mode):
                    _copy(source + name, target + name, status)
                stamps[name] = stamp(os.lstat(target + name))
        return stamps

    def changes(self, copies: Path) -> list[Change]:
        """How the copy differs from the original by now, under the original's paths. Contents go to `copies`."""
        source, target = str(self.original), str(self.path)
        made: dict[str, int] = marshal.loads(self._stamps.read_bytes())
        ignored = git.ignored_in(target) if (self.path / ".git").is_dir() else set()
        left_out: list[str] = []

        def leaves_out(name: str) -> bool:
            if out := name.endswith("/.git") or target + name in ignored or self._is_private(source + name):
                left_out.append(f"{name}/")
            return out

        now = {name: stamp(status) for name, status in _walk(target, leaves_out)}
        unseen, found = tuple(left_out), []
        copies.mkdir(parents=True, exist_ok=True)
        for name in sorted(name for name in {*now, *made} if now.get(name) != made.get(name)):
            if not f"{name}/".startswith(unseen) and not leaves_out(name):
                with suppress(PermissionError):
                    before = version_of(source + name, copies) if name in made else None
                    after = version_of(target + name, copies) if name in now else None
                    found += [Change(source + name, before, after)] if before != after else []
        return [change for change in found if not change.is_folder]


def _walk(top: str, stops_at: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """Each path below `top`, from its first slash on. A folder comes before what it holds."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with suppress(FileNotFoundError, PermissionError):
            for entry in os.scandir(top + folder):
                with suppress(FileNotFoundError):
                    name, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    if not stops_at(name) and stat.S_ISDIR(status.st_mode):
                        pending.append(name)
                    yield name, status


def _copy(source: str, target: str, status: os.stat_result) -> None:
    """With its mode and times, which `make` goes by. shutil.copy2 takes half as long again."""
    with open(source, "rb", buffering=0) as original, open(target, "xb", buffering=0) as copy:
        while chunk := original.read(min(status.st_size + 1, _CHUNK)):
            while chunk:
                chunk = chunk[copy.write(chunk) :]
        os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode) & 0o777)
        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
