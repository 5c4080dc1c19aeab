"""`files:GLOB`: each file that matches, once it has stopped growing."""

import asyncio
import fcntl
import glob
import hashlib
import os
import signal
import stat
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import NightcrewError
from nightcrew.jobs.sources import Item, Look, Source, Watch
from nightcrew.jobs.sources.own_output import is_own_output

SETTLE = 1.0
LONGEST_OPEN = 60.0  # a program that has not written for this long may never close its file
_UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".tmp", "~")


class Version(NamedTuple):
    path: str
    size: int
    modified: int

    @property
    def key(self) -> str:
        return repr(tuple(self))


class Files(Source):
    every = 120.0  # a network mount tells of no change
    local = True

    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        typed = Path(os.path.expanduser(watch.address))  # noqa: PTH111  an unknown ~user stays as it is
        plain = list(takewhile(lambda part: not glob.has_magic(part), typed.parts))
        self._folder, rest = watch.spec.local_path(str(Path(*plain))), typed.parts[len(plain) :]
        if not rest:
            whole_folder = watch.address.endswith("/") or self._folder.is_dir()
            self._folder, rest = (self._folder, ("*",)) if whole_folder else (self._folder.parent, (typed.name,))
        self._pattern = "/".join(rest)
        self._unfinished = tuple(end for end in _UNFINISHED if not self._pattern.endswith(end))
        self._arriving: dict[Version, float] = {}  # since when each has been as it is

    async def listen(self, changed: Callable[[], None]) -> None:
        from nightcrew.jobs.sources import folders

        await folders.listen(self._folder, changed, deep="/" in self._pattern or "**" in self._pattern)

    async def items(self, look: Look) -> AsyncIterator[Item]:
        new = await asyncio.to_thread(lambda: [each for each in self._list() if look.wants(each.key)])
        now = time.monotonic()
        self._arriving = {version: self._arriving.get(version, now) for version in new}
        for version, since in self._arriving.items():
            if (wait := since + SETTLE - now) <= 0:
                if item := await asyncio.to_thread(self._read, version, patient=now - since < LONGEST_OPEN):
                    if not is_own_output(self.watch, Path(version.path)):
                        yield item
                    look.passed_over.append(version.key)  # its item's key is its content's, so `touch` starts nothing
                    continue
                wait = SETTLE / 2
            look.again_in = min(wait, look.again_in or wait)

    def _list(self) -> list[Version]:
        try:
            os.scandir(self._folder).close()
        except OSError as error:
            raise NightcrewError(f"Cannot read the folder {self._folder}: {error.strerror}.") from None
        names = glob.iglob(self._pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207  it leaves out dot files
        paths = (self._folder / name for name in names if not name.endswith(self._unfinished))
        found = (_version(path) for path in paths if not path.name.startswith("~$"))
        return sorted(filter(None, found), key=lambda version: (version.modified, version.path))

    def _read(self, version: Version, *, patient: bool) -> Item | None:
        """None if it is still being written."""
        path, for_model = Path(version.path), not self.watch.spec.script
        text = os.fsencode(path).decode(errors="replace")
        try:
            with path.open("rb") as file:
                if patient and _is_open_for_writing(file.fileno()):
                    return None
                if version.size > SIZE_LIMIT:
                    return Item(version.key, text + "\n(It is too large to be attached.)" * for_model)
                data = file.read(SIZE_LIMIT)
            files = [(Path(text).name, data)] if for_model else []
            item = Item(f"{path} {hashlib.sha256(data).hexdigest()}", text, files)
        except OSError as error:
            item = Item(version.key, text + f"\n(It cannot be read: {error.strerror}.)" * for_model)
        return item if _version(path) == version else None


def _version(path: Path) -> Version | None:
    with suppress(OSError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return Version(str(path), found.st_size, found.st_mtime_ns)
    return None


def _is_open_for_writing(descriptor: int) -> bool:
    """Linux refuses a lease on such a file. Elsewhere, and for another user's file, there is no telling."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease sends SIGIO, which would kill us
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (OSError, AttributeError) as error:
        return isinstance(error, BlockingIOError)
    return False
