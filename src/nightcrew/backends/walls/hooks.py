"""Git runs what its hooks and config name, later and outside the walls.

Mounts guard those that exist. For a new repository, and under Landlock, what a command planted is set aside after it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nightcrew.backends.walls.private import search, within

Snapshot = dict[Path, tuple[bytes, int]]  # the content and the mode
# What `git init`, `clone`, `remote add` and `config user.name` write.
_PLAIN = re.compile(
    rb'\s*(\[(core|user|extensions|(remote|branch|submodule) "[^"\\]*")\]|(repositoryformatversion|filemode|bare'
    rb"|logallrefupdates|ignorecase|precomposeunicode|symlinks|objectformat|worktree|url|fetch|remote|merge|active"
    rb"|name|email) = (?!ext::)[^\\]*)?"
)


def snapshot(folders: list[Path]) -> Snapshot:
    found: Snapshot = {}
    repositories = [git for git in map(_followed, search(folders).repositories) if within(git, folders)]
    for path in (path for git in repositories for path in _steering(git)):
        with suppress(OSError):
            if path.is_symlink():
                found[path] = os.fsencode(path.readlink()), 0
            elif path.is_file():
                found[path] = path.read_bytes(), path.stat().st_mode
    return found


def _followed(git: Path) -> Path:
    """A `.git` that is a file names the real one."""
    with suppress(OSError, ValueError):
        git = git.parent / git.read_text().removeprefix("gitdir:").strip() if git.is_file() else git
    return Path(os.path.realpath(git))


def _steering(git: Path) -> Iterator[Path]:
    yield from (git / name for name in ("config", "config.worktree", "commondir", "hooks"))
    with suppress(OSError):
        if not (git / "hooks").is_symlink():
            yield from (path for path in (git / "hooks").iterdir() if path.suffix != ".sample")
    if (git / "modules").is_dir():
        yield from (path for head in git.glob("modules/**/HEAD") for path in _steering(head.parent))


def set_aside(before: Snapshot, now: Snapshot) -> list[Path]:
    """Rename what is new or changed to NAME.refused, so that an edit of the user's own is not lost either."""
    planted = []
    for path, (content, mode) in now.items():
        old, old_mode = before.get(path, (b"", 0))
        added = set(content.split(b"\n")) - set(old.split(b"\n"))
        plain = path.name == "config" and mode and all(map(_PLAIN.fullmatch, added))
        plain = plain or (path.name == "commondir" and path.parts[-3] == "worktrees" and content == b"../..\n")
        if plain or (content, mode) == (old, old_mode) or path.suffix == ".refused":
            continue
        path.parent.chmod(path.parent.stat().st_mode | 0o700)
        path.rename(path.with_name(f"{path.name}.{os.urandom(3).hex()}.refused"))
        if old_mode:
            path.write_bytes(old)
            path.chmod(old_mode)
        planted.append(path)
    return planted
