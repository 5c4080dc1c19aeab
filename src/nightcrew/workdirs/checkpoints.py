"""Checkpoints: what a folder holds at one moment, with a copy of each file under its hash.

Taking one starts no process and reads only the files whose times have changed, because it happens around every command.
A folder's copies are a cache. A run keeps those that it needs through hard links of its own.
"""

import fcntl
import hashlib
import marshal
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nightcrew.backends.walls import private
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.workdirs import git

MOST_FILES, MOST_BYTES = 50_000, 10**9
TOO_LARGE_FOR = 3600.0  # until it is counted again
_CHUNK = 1 << 20
_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9  # within one tick of a disk's clock, a second write leaves no trace

Version = tuple[int, str]  # the mode, with the kind of file; and a file's hash or a link's target
Checkpoint = dict[str, Version]  # by absolute path


class TooLargeError(NightcrewError):
    def __init__(self) -> None:
        super().__init__(f"The workdir holds more than {MOST_FILES:,} files or {MOST_BYTES / 1e9:g} GB")


def root(home: Home) -> Path:
    return home.path / "checkpoints"


def kept_for(home: Home, run_id: str) -> Path:
    return root(home) / "runs" / run_id


def cache_of(home: Home, folder: Path) -> Path:
    return root(home) / "folders" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def version_of(path: str, copies: Path | None = None) -> Version | None:
    """What is at a path now. Pipes, sockets and devices count as nothing. With `copies`, a file is copied there."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode):
            return mode, _digest(path, copies)
        return (mode, os.readlink(path)) if stat.S_ISLNK(mode) else (mode, "") if stat.S_ISDIR(mode) else None
    except (FileNotFoundError, NotADirectoryError):
        return None


def _digest(path: str, copies: Path | None) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if copies is None:
            return hashlib.file_digest(file, "sha256").hexdigest()
        digest, draft = hashlib.sha256(), f"{copies}/draft.{os.urandom(8).hex()}"
        with open(draft, "wb") as copy:
            while chunk := file.read(_CHUNK):
                digest.update(chunk)
                copy.write(chunk)
    if os.path.exists(place := f"{copies}/{digest.hexdigest()}"):
        os.unlink(draft)
    else:
        os.replace(draft, place)
    return digest.hexdigest()


@dataclass
class Index:
    """What the last checkpoint found."""

    versions: Checkpoint = field(default_factory=dict)
    stamps: dict[str, int] = field(default_factory=dict)  # of each path's size and times; 0 if they prove nothing
    ignored: set[str] = field(default_factory=set)
    rules: set[str] = field(default_factory=set)  # the versions of the .gitignore files that `ignored` follows from

    @classmethod
    def read(cls, cache: Path) -> "Index":
        try:
            return cls(*marshal.loads((cache / "index").read_bytes()))
        except (OSError, ValueError, EOFError, TypeError):
            return cls()


class Private:
    """Says which paths are never copied: the walls' private ones, and nightcrew's own folder."""

    def __init__(self, home: Home, folder: Path) -> None:
        self._state, self._folder = home.path.resolve(), folder

    @cached_property
    def _places(self) -> tuple[str, ...]:
        """With what links of a private name lead to."""
        found = {*private.stores(self._state), *private.search([self._folder], depth=1).private}
        found |= set() if self._folder.is_relative_to(self._state) and self._folder != self._state else {self._state}
        return tuple(f"{path}/" for path in found)

    def __call__(self, path: str) -> bool:
        return f"{path}/".startswith(self._places) or ("/." in path and private.by_name(path))


class Folder:
    """Takes a folder's checkpoints. While it is open, nothing prunes its copies."""

    def __init__(self, home: Home, path: Path) -> None:
        self.path, self._is_private, self._cache = path, Private(home, path), cache_of(home, path)
        self.copies = self._cache / "files"
        self.copies.mkdir(parents=True, exist_ok=True)
        self._lock = (self._cache / "lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self.copies.mkdir(exist_ok=True)  # it may have been pruned while we waited
        self.unread: set[str] = set()  # what the latest checkpoint left out, though it is there
        self._unsaved = False

    @cached_property
    def _index(self) -> Index:
        with suppress(FileNotFoundError):
            if abs(time.time() - (self._cache / "too-large").stat().st_mtime) < TOO_LARGE_FOR:
                raise TooLargeError
        return Index.read(self._cache)

    def of_files(self, paths: Iterable[str]) -> Checkpoint:
        versions = {path: version_of(path, self.copies) for path in paths if not self._is_private(path)}
        return {path: version for path, version in versions.items() if version}

    def before(self) -> Checkpoint:
        """Raises TooLargeError."""
        index, found = self._index, self.after()
        rules = {f"{path} {found[path]}" for path in found if path.endswith("/.gitignore")}
        # Only between calls: within one, a file that is no longer ignored would seem to have been created.
        if rules != index.rules:
            stale, index.rules, self._unsaved = index.rules and index.ignored, rules, True
            if stale:
                index.ignored = set()
                return self.after()
        return found

    def after(self) -> Checkpoint:
        """Raises TooLargeError."""
        began, index = time.time_ns(), self._index
        stamps, changed = self._walk(index.stamps)
        if not changed and len(stamps) == len(index.stamps):
            return index.versions
        versions = dict(index.versions)
        for path in index.stamps.keys() - stamps.keys():
            del versions[path]
        ours = _open_for_writing()
        for path, status in changed:
            if (status.st_dev, status.st_ino) in ours:
                self.unread.add(path)
                continue
            try:
                if version := version_of(path, self.copies):
                    tick = _TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
                    versions[path], stamps[path] = version, stamp(status) if status.st_ctime_ns < began - tick else 0
            except PermissionError:
                self.unread.add(path)
        index.versions, index.stamps, self._unsaved = versions, stamps, True
        return versions

    def _walk(self, known: dict[str, int]) -> tuple[dict[str, int], list[tuple[str, os.stat_result]]]:
        """The stamps that still hold, and the paths that must be read. Nothing is copied until all is counted."""
        same, changed, folders, size = {}, [], 0, 0
        asked: dict[str, set[str]] = {}  # git is asked only when a new name turns up
        self.unread = set()
        pending = [str(self.path)]
        while pending:
            folder = pending.pop()
            for entry in self._entries(folder):
                old = known.get(path := f"{folder}/{entry.name}")
                if old is None and (entry.name == ".git" or self._leaves_out(path, folder, asked)):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    pending.append(path)
                    folders += 1
                else:
                    size += status.st_size
                if old == stamp(status):
                    same[path] = old
                else:
                    changed.append((path, status))
            if max(len(same) + len(changed) - folders, folders) > MOST_FILES or size > MOST_BYTES:
                (self._cache / "too-large").touch()
                del self._index
                raise TooLargeError
        return same, changed

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        """Through a descriptor, so that the kernel does not walk each file's whole path."""
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            self.unread |= {folder} if isinstance(error, PermissionError) else set()
            return
        try:
            yield from os.scandir(descriptor)
        finally:
            os.close(descriptor)

    def _leaves_out(self, path: str, folder: str, asked: dict[str, set[str]]) -> bool:
        if path in self._index.ignored or self._is_private(path):
            return True
        if folder not in asked:
            top = git.top_of(Path(folder))
            start = str(max(top, self.path)) if top else ""
            if start not in asked:
                asked[start] = git.ignored_in(start) if top else set()
            asked[folder] = asked[start]
        if ignored := path in asked[folder]:
            self._index.ignored.add(path)
            self._unsaved = True
        return ignored

    def keep(self, versions: Iterable[Version | None], place: Path) -> None:
        place.mkdir(parents=True, exist_ok=True)
        for digest in {version[1] for version in versions if version and stat.S_ISREG(version[0])}:
            try:
                os.link(self.copies / digest, place / digest)
            except FileExistsError:
                pass
            except OSError:  # a disk without hard links
                shutil.copyfile(self.copies / digest, place / digest)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            if self._unsaved and "_index" in vars(self):
                draft = self.copies / f"draft.{os.urandom(8).hex()}"
                draft.write_bytes(marshal.dumps(tuple(vars(self._index).values())))
                draft.replace(self._cache / "index")


def _open_for_writing() -> set[tuple[int, int]]:
    """By this process, such as the SQLite file of a program that embeds us. Reading one would drop its locks."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                status = os.fstat(descriptor)
                found.add((status.st_dev, status.st_ino))
    return found


def stamp(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
