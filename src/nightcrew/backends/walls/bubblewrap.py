"""Walls of mounts and namespaces."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from nightcrew.backends.walls.plan import Plan
from nightcrew.backends.walls.private import within

STUB = Path(__file__).with_name("stub")
Mount = tuple[str, Path, Path]  # the option, the source, and where it appears


@cache
def works() -> bool:
    if not (shutil.which("bwrap") and shutil.which("nsenter")):
        return False
    trial = [*_base(), "--unshare-net", "--unshare-pid", "--proc", "/proc", "true"]
    return subprocess.run(trial, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


def _base() -> list[str]:
    # Root keeps the one capability by which it reads and writes other users' files.
    rights = ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"] if os.getuid() == 0 else ["--unshare-user"]
    return [shutil.which("bwrap") or "bwrap", *rights, "--ro-bind", "/", "/", "--dev", "/dev"]


def command(plan: Plan, scratch: Path, seccomp: int) -> list[str]:
    walls = plan.walls
    mounts: list[Mount] = [("--bind", path, path) for path in (*plan.writable, scratch)]
    mounts += shields(plan)
    if original := walls.shown_at:
        moved = [(o, s, original / at.relative_to(walls.workdir)) for o, s, at in mounts if within(at, [walls.workdir])]
        mounts = [mount for mount in mounts if not within(mount[2], [original]) or mount[1] == scratch] + moved
    alone = [] if walls.read_only else ["--unshare-pid", "--unshare-ipc", "--proc", "/proc"]
    start = ["--chdir", str(original or walls.workdir), "--seccomp", str(seccomp)]
    return [*_base(), *alone, *words(mounts), *start, "--"]


def guarded(plan: Plan) -> list[Path]:
    """Git's hooks and config, where a mount can keep them as they are."""
    paths = [path for git in plan.repositories for path in ([git / "hooks", git / "config"] if git.is_dir() else [git])]
    return [path for path in paths if path.exists() and not path.is_symlink()]


def shields(plan: Plan) -> list[Mount]:
    """The mounts that hide what is private, and keep git's hooks and config, and nightcrew's home, as they are."""
    fixed = guarded(plan)
    fixed += [plan.state] if within(plan.state, plan.writable) else []
    fixed += [path for path in plan.walls.read if within(path, plan.hidden) and not within(path, plan.writable)]
    mounts: list[Mount] = [("--ro-bind", path, path) for path in fixed if path.exists()]
    for path in plan.hidden:
        if not path.is_dir():
            mounts.append(("--ro-bind", STUB / "private", path))
        else:
            opened = any(within(inner, [path]) for inner in plan.walls.read)
            mounts.append(("--tmpfs" if opened else "--ro-bind", STUB, path))
    # A mount point cannot be renamed, so nothing is moved to where the next search would miss it.
    above = {folder for *_, at in mounts if within(at, plan.writable) for folder in at.parents} - set(plan.writable)
    pins = [folder for folder in above if within(folder, plan.writable) and not within(folder, fixed)]
    return [*(("--bind", folder, folder) for folder in pins), *mounts]


def words(mounts: Iterable[Mount]) -> list[str]:
    """A folder comes before what lies in it."""
    return [
        str(word)
        for option, source, at in sorted(mounts, key=lambda mount: mount[2])
        for word in ((option, at) if option == "--tmpfs" else (option, source, at))
    ]
