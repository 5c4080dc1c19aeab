"""Bringing files back from a job's workspace."""

import os
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO

from nightcrew.errors import ConflictError, NightcrewError, UsageError
from nightcrew.external.ssh import hosts, jobs, link, slots
from nightcrew.external.ssh.errors import RefusedError, RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.home import Home

FILE_LIMIT, BYTE_LIMIT = 10_000, 2_000_000_000


def check_globs(globs: Sequence[str]) -> None:
    for glob in globs:
        path = PurePosixPath(glob)
        if not path.parts or path.is_absolute() or path.parts[0] == "~" or ".." in path.parts:
            raise RefusedError(
                "invalid_workspace", f"--fetch {glob}: Write it relative to the workspace, with no '..'."
            )


async def fetch(home: Home, job_id: str, globs: Sequence[str], folder: Path) -> list[Path]:
    """Copy the plain files that match into `folder`, under their paths in the workspace. No file is overwritten."""
    check_globs(globs)
    run = jobs.find(home, job_id)
    if not (place := slots.placement(home, run.id)) or not place["host"]:
        raise UsageError(f"Job {run.id} has not reached a host.")
    target = hosts.target(home, place["host"], run.spec.workdir)
    try:
        names = sorted({name for glob in globs for name in await _matching(home, target, glob)})
        if len(names) > FILE_LIMIT:
            raise UsageError(f"{len(names):,} files match, and the limit is {FILE_LIMIT:,}. Narrow --fetch.")
        if taken := [name for name in names if os.path.lexists(folder / name)]:
            raise ConflictError(f"{folder / taken[0]} exists already. Name another folder with --to.")
        with tempfile.TemporaryFile() as archive:
            await _download(home, target, names, archive)
            _unpack(archive, names, folder)
    except RemoteError as error:
        raise NightcrewError(error.error) from None
    return [folder / name for name in names]


async def _matching(home: Home, target: Target, glob: str) -> list[str]:
    """`find` follows no link, so all that it lists lies inside the workspace. Its own pattern is only a first sieve."""
    pattern = PurePosixPath(glob).parts
    sieve = shlex.quote(f"./{'/'.join(pattern).replace('**/', '*')}")
    script = f"printf '\\000'; find . -type f -path {sieve} -print0 2>/dev/null; exit 0"
    listed = (await link.call(home, target, link.in_workspace(target, script))).split(b"\0")[1:-1]
    paths = [PurePosixPath(os.fsdecode(name)) for name in listed]
    found = [str(p) for p in paths if not p.is_absolute() and ".." not in p.parts and matches(p.parts, pattern)]
    if not found:
        raise NightcrewError(f"No file in the workspace on {target.alias} matches {glob}.")
    return found


def matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As a shell does: `*` stays in one folder, `**` crosses them, and a hidden name must be asked for."""
    if not parts or not pattern:
        return not parts and not pattern
    seen = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or (
            seen and (matches(parts[1:], pattern) or len(parts) == len(pattern) == 1)
        )
    return seen and fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


async def _download(home: Home, target: Target, names: list[str], archive: IO[bytes]) -> None:
    script = link.in_workspace(target, "printf '\\000'; exec tar -cf - --null -T -")
    async with link.connect(home, target, script, b"".join(os.fsencode(f"./{name}\0") for name in names)) as child:
        greeted = False  # a login script may print before the NUL
        while data := await child.stdout.read(1 << 20):
            if not greeted:
                _, mark, data = data.partition(b"\0")
                greeted = bool(mark)
            if archive.tell() + archive.write(data) > BYTE_LIMIT:
                raise UsageError(f"The files are larger than the limit of {BYTE_LIMIT:,} bytes. Narrow --fetch.")
        await link.require_success(target, child)
    archive.seek(0)


def _unpack(archive: IO[bytes], names: list[str], folder: Path) -> None:
    """Only contents are taken from the archive: no path, link, owner or mode."""
    with tarfile.open(fileobj=archive, mode="r:") as packed:
        members = {member.name: member for member in packed if member.isfile() or member.islnk()}
        for name in names:
            if f"./{name}" not in members or not (source := packed.extractfile(members[f"./{name}"])):
                raise NightcrewError(f"{name} changed while it was fetched. Try again.")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with source, (folder / name).open("xb") as copy:
                shutil.copyfileobj(source, copy)
