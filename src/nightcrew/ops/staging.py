"""Folders for a backup or a restore in progress. They hold secrets, so one that a killed command left is swept."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from nightcrew.home import Home
from nightcrew.locks import is_locked, try_lock

_PREFIX, _LOCK = ".nightcrew-draft-", "in-use"


@contextmanager
def draft_folder(home: Home, parent: Path) -> Iterator[Path]:
    """The home keeps a link to one that lies elsewhere, by which the daemon finds it."""
    sweep(home.path)
    sweep(parent)
    folder = Path(mkdtemp(dir=parent, prefix=_PREFIX)).absolute()
    link = home.path / folder.name
    lock = try_lock(folder / "new")  # locked before it takes the name that others look at
    assert lock is not None
    try:
        (folder / "new").rename(folder / _LOCK)
        with suppress(OSError):  # it is in the home already, or the home's disk is full
            link.symlink_to(folder)
        yield folder
    finally:
        lock.close()
        _remove(link if link.is_symlink() else folder)


def sweep(parent: Path) -> None:
    for found in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # another user's, or on a drive that is away
            ours = (found / _LOCK).exists() and found.resolve().name == found.name
            if (ours and not is_locked(found / _LOCK)) or not found.exists():
                _remove(found)


def _remove(found: Path) -> None:
    """The lock goes last, so that a removal which is cut short is taken up again."""
    folder = found.resolve()
    with suppress(FileNotFoundError):
        for part in sorted(folder.iterdir(), key=lambda part: part.name == _LOCK):
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        folder.rmdir()
    found.unlink(missing_ok=True)
