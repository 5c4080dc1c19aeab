"""`--worktree`: a git work tree and a branch of the run's own."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from nightcrew.errors import UsageError
from nightcrew.runs.entries import FilesChanged, Note, WorktreeMade, last
from nightcrew.runs.session import Session
from nightcrew.workdirs.checkpoints import cache_of
from nightcrew.workdirs.git import GitError, git, top_of


def check(workdir: Path | None) -> Path:
    """The repository's work tree. Raises UsageError."""
    if workdir is None or (top := top_of(workdir.resolve())) is None:
        raise UsageError("--worktree needs a workdir in a git repository on this machine. Give one with --workdir.")
    return top


async def enter(session: Session, workdir: Path) -> None:
    """Move the session into the run's tree, which is made if it is not there."""
    top, made = check(workdir), last(WorktreeMade, session.journal.entries)
    path = session.home.path.resolve() / "worktrees" / session.run.id
    branch = f"nightcrew/{session.run.id}"
    if not made or not path.exists():
        base = await asyncio.to_thread(_add, top, path, branch, made)
        said = f"Working in {path}, on the branch {branch}."
        session.journal.write(WorktreeMade(said, str(top), str(path), branch, base))
    (inner := path / workdir.resolve().relative_to(top)).mkdir(parents=True, exist_ok=True)
    session.spec = session.spec.but(workdir=str(inner), worktree=False)  # its subagents work there too


def _add(top: Path, path: Path, branch: str, earlier: WorktreeMade | None) -> str:
    """Returns the commit that the branch began at."""
    try:
        head = git(top, "rev-parse", "--verify", "HEAD")
    except GitError:
        raise GitError(f"--worktree needs a commit to start from, and {top} has none.") from None
    with suppress(GitError):  # what a crash left half made, or git's record of a folder that a person deleted
        git(top, "worktree", "remove", "--force", "--force", str(path))
    shutil.rmtree(path, ignore_errors=True)
    if earlier and git(top, "branch", "--list", branch):
        git(top, "worktree", "add", str(path), branch)
        return earlier.base
    git(top, "worktree", "add", "-B", branch, str(path), head)
    return head


async def leave(session: Session) -> None:
    """At the end of a turn: remove the tree and its branch, unless the run changed something."""
    made = last(WorktreeMade, session.journal.entries)
    if not made or not Path(made.path).exists():
        return
    if last(FilesChanged, session.journal.entries) or not await asyncio.to_thread(_remove_if_unchanged, made):
        session.journal.add(Note(f"Its work is kept in {made.path}, on the branch {made.branch}."))
    else:
        shutil.rmtree(cache_of(session.home, Path(made.path)), ignore_errors=True)
        session.journal.add(Note("Nothing changed, so its work tree and branch were removed."))


def _remove_if_unchanged(made: WorktreeMade) -> bool:
    if set(git(made.path, "rev-parse", "HEAD", made.branch).split()) != {made.base}:
        return False
    try:
        git(made.repository, "worktree", "remove", made.path)  # it refuses one that has changes
    except GitError:
        return False
    git(made.repository, "branch", "-D", made.branch)
    return True
