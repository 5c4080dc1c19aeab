"""The little that is asked of git."""

import os
import subprocess
from pathlib import Path

from nightcrew.errors import NightcrewError

# A repository's own settings can name programs, and these calls run outside the walls.
_RUNS_NOTHING = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")


class GitError(NightcrewError):
    pass


def git(folder: Path | str, *arguments: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    argv = ["git", *_RUNS_NOTHING, "-C", str(folder), *arguments]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, check=False)
    except FileNotFoundError:
        raise GitError("git is not installed.") from None
    if done.returncode:
        raise GitError(f"`git {arguments[0]}` failed in {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def top_of(folder: Path) -> Path | None:
    """The work tree that a folder is in. Dotfiles in git do not make all of the user's home one tree."""
    top = next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), None)
    return top if top and (top == folder or top != Path.home().resolve()) else None


def head_mark(top: Path) -> object:
    """Changes with each commit, checkout and reset. It is read around every command, so it starts no process."""
    try:
        own = top / ".git"
        if own.is_file():
            own = top / os.fsdecode(own.read_bytes()).removeprefix("gitdir:").strip()
        return (own / "HEAD").read_bytes(), (own / "logs" / "HEAD").stat().st_size
    except OSError:
        return None


def ignored_in(folder: str) -> set[str]:
    """The paths below a folder that git ignores. There are none outside a repository."""
    try:
        listed = git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    except GitError:
        return set()
    paths = {os.path.normpath(f"{folder}/{name}") for name in listed.split("\0") if name}
    return paths - {path.rpartition("/")[0] for path in paths}  # it also lists a folder that holds only such files
