"""The files that go out with a run's result. Each is a copy in a blob, so it outlives the file and the backend."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath

from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import blobs, journal
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import FileAttached, TurnEnd, every
from nightcrew.runs.session import Session
from nightcrew.runs.tables import runs
from nightcrew.store.database import in_pages

MOST_FILES = 100  # in one turn
NAME_BYTES = 200
# How prompts that were written for Hermes or OpenClaw send a file.
MEDIA_LINE = re.compile(r"(?m)^[ \t>*`-]*MEDIA:[ \t*`\"']*(?!https?:)(\S.*?)[ \t*`\"'\r]*$\n?")


def attach(session: Session, data: bytes, path: str) -> Blob:
    if session.home.env.reveals(data):
        raise NightcrewError(f"{path} was not attached: it holds a secret from .env or config.yaml. Take that out.")
    with session.journal.transaction():
        return pass_on(session, blobs.store(session.home, data, _plain_name(path)), path)


def pass_on(session: Session, file: Blob, source: str) -> Blob:
    """Attach a stored file. It replaces one from the same source, and is numbered if another has its name."""
    others = {each.source: each.file.name for each in every(FileAttached, session.journal.entries)}
    others.pop(source, None)
    if len({each.source for each in every(FileAttached, session.journal.turn())} - {source}) >= MOST_FILES:
        raise NightcrewError(f"A result takes at most {MOST_FILES} files. Pack them in an archive.")
    names = (tagged(file.name, number) if number > 1 else file.name for number in count(1))
    file = replace(file, name=next(name for name in names if name not in others.values()))
    session.journal.stage(lambda: blobs.keep(session.home, session.run.id, file.sha256))
    session.journal.add(FileAttached(f"Attached {file.name} ({file.size:,} bytes).", file, source))
    return file


def tagged(name: str, tag: object) -> str:
    path = PurePosixPath(name)
    return f"{path.stem}-{tag}{path.suffix}"


def _plain_name(path: str) -> str:
    name = re.sub(r'[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\\"`]', "_", PurePosixPath(path).name)
    return name.encode()[-NAME_BYTES:].decode(errors="ignore")


def of_runs(home: Home, run_ids: list[str]) -> dict[str, list[Blob]]:
    """All that each has attached, in any turn."""
    found: dict[str, list[FileAttached]] = {run_id: [] for run_id in run_ids}
    for ids in in_pages(run_ids):
        for run_id, entry in journal.read_kind(home, FileAttached, runs.c.id.in_(ids)):
            found[run_id].append(entry)
    return {run_id: list(_latest(entries).values()) for run_id, entries in found.items()}


def of_run(home: Home, run_id: str) -> list[Blob]:
    return of_runs(home, [run_id])[run_id]


def of_last_turn(home: Home, run_id: str) -> dict[str, Blob]:
    """By source, those of the turn that has just ended, with those of the failed turns that it carried on."""
    if not (attached := journal.read_kind(home, FileAttached, runs.c.id == run_id)):
        return {}
    ends = journal.read_kind(home, TurnEnd, runs.c.id == run_id)[:-1]
    since = max((end.seq for _, end in ends if end.status != "failed"), default=0)
    return _latest(entry for _, entry in attached if entry.seq > since)


def _latest(entries: Iterable[FileAttached]) -> dict[str, Blob]:
    return {entry.source: entry.file for entry in entries}
