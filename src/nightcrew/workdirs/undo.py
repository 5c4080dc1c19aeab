"""Putting back what a run changed. An undo is a run of its own, so it can be shown and undone like any other."""

import os
import shutil
import stat
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import or_

from nightcrew.delivery import outbox
from nightcrew.errors import ConflictError, NightcrewError
from nightcrew.home import Home
from nightcrew.policy.guard import refuse_inside_a_run
from nightcrew.runs import blobs, journal, lifecycle, records
from nightcrew.runs.blobs import Blob
from nightcrew.runs.entries import FilesChanged, Intent, ToolResult
from nightcrew.runs.origins import Undo
from nightcrew.runs.outcome import Outcome
from nightcrew.runs.records import Run
from nightcrew.runs.spec import RunSpec, this_machine
from nightcrew.runs.tables import runs
from nightcrew.workdirs import changes
from nightcrew.workdirs.changes import Change
from nightcrew.workdirs.checkpoints import Version, kept_for, version_of
from nightcrew.workdirs.recording import in_words

NAMED = 20
NEVER_RECORDED = "Files that git ignores, private files, and whatever a command did outside the workdir."


def undo(home: Home, run: Run, *, skip_conflicts: bool = False) -> dict[str, Any]:
    """Raises ConflictError, with nothing changed, if a file cannot be put back without losing another's work."""
    refuse_inside_a_run("undo a run")
    if run.spec.rehearse:
        raise ConflictError(f"Run {run.id} was a rehearsal, so it changed nothing.")
    if run.status in ("running", "queued"):
        raise ConflictError(f"Run {run.id} is {run.status}. Let it end, or cancel it first.")
    entries = changes.recorded(home, run)
    workdir = entries[0][1].workdir if entries else ""
    made = changes.net(home, entries)
    now = {change.path: _now(change.path) for change in made}
    first = {change.path: change for change in reversed(made)}
    todo = {path: change for path, change in sorted(first.items()) if now[path] != change.before}
    conflicts = _overlapped(home, run, entries) | dict(_conflicts(made, todo, now))
    named = {todo[path].name(workdir): why for path, why in sorted(conflicts.items()) if path in todo}
    if named and not skip_conflicts:
        lines = [f"  {name}: {why}" for name, why in named.items()]
        lines[NAMED:] = [f"  and {len(lines) - NAMED:,} more"] if len(lines) > NAMED else []
        advice = "With --skip-conflicts the other files are put back, and these stay."
        raise ConflictError("\n".join(["Nothing was undone, because of these files:", *lines, advice]))
    back = [Change(c.path, c.after, c.before, c.new, c.old) for path, c in todo.items() if path not in conflicts]
    going = todo.keys() - conflicts.keys()
    back = [change for change in back if not _holds_more(change, going)]
    return {
        "run_id": _carry_out(home, run, back, workdir).id if back else None,
        "files": changes.listed(back, workdir),
        "conflicts": [{"path": name, "why": why} for name, why in named.items()],
        "not_undone": _not_undone(home, run),
    }


def _now(path: str) -> Version | None:
    """What lies behind a link that has taken a folder's place is another file."""
    above = Path(path).parent
    try:
        return version_of(path) if os.path.realpath(above) == str(above) else None
    except OSError as error:
        raise NightcrewError(f"Nothing was undone. Cannot read {path}: {error.strerror}.") from None


def _conflicts(
    made: Sequence[Change], todo: dict[str, Change], now: dict[str, Version | None]
) -> Iterator[tuple[str, str]]:
    stuck = {change.path for change in made if change.path in todo and todo[change.path] is not change}
    yield from ((path, "someone else changed it between two of the run's calls") for path in stuck)
    for path, change in todo.items():
        blocker = next((str(p) for p in Path(path).parents if p.is_symlink() or (p.exists() and not p.is_dir())), None)
        if path in stuck:
            continue
        if now[path] != change.after:
            why = "it has changed since"
        elif change.before and blocker and (blocker in stuck or blocker not in todo):
            why = f"{blocker} is no longer a folder"
        elif change.before and not change.is_folder and _has_others(path, todo):
            why = "it is now a folder that holds other files"
        elif any(content and not content.exists() for content in (change.old, change.new)):
            why = "its checkpoint has been pruned"
        else:
            continue
        stuck.add(path)
        yield path, why


def _has_others(path: str, going: Container[str]) -> bool:
    if Path(path).is_symlink() or not Path(path).is_dir():
        return False
    return any(str(inner) not in going for inner in Path(path).rglob("*"))


def _holds_more(change: Change, going: set[str]) -> bool:
    """A folder that the run made stays for the sake of what else is in it by now."""
    return change.is_folder and change.after is None and _has_others(change.path, going)


def _overlapped(home: Home, run: Run, entries: Sequence[tuple[str, FilesChanged]]) -> dict[str, str]:
    """Two calls at once each record the changes of both, so nobody can tell whose they were."""
    if not entries:
        return {}
    began, ended = min(entry.began for _, entry in entries), entries[-1][1].at
    then = (runs.c.started_at <= ended, or_(runs.c.finished_at.is_(None), runs.c.finished_at >= began))
    others = (*then, ~changes.family(run))
    spans: list[tuple[str, float, float, set[str] | str]] = [
        (other, entry.began, entry.at, {change.path for change in changes.unpack(home, other, entry)})
        for other, entry in journal.read_kind(home, FilesChanged, *others)
        if entry.machine == this_machine()
    ]
    for busy in records.newest(home, *others, runs.c.status == "running"):
        intent, result = (journal.read_last(home, busy.id, kind) for kind in (Intent, ToolResult))
        if intent and not (result and result.seq > intent.seq) and not busy.spec.rehearse:
            spans.append((busy.id, intent.at, time.time(), f"{busy.spec.local_path(busy.spec.workdir).resolve()}/"))
    return {
        change.path: f"a call of run {other} overlapped"
        for run_id, entry in entries
        for other, start, end, where in spans
        if start < entry.at and entry.began < end
        for change in changes.unpack(home, run_id, entry)
        if (change.path.startswith(where) if isinstance(where, str) else change.path in where)
    }


def _carry_out(home: Home, run: Run, back: list[Change], workdir: str) -> Run:
    """The record comes first. If this is cut short, the same undo again does the rest."""
    spec = RunSpec(prompt=f"Undo run {run.id}.", cwd=workdir, origin=Undo(run=run.id))
    key, listing = f"undo {os.urandom(8).hex()}", changes.pack(back)
    undo_id, path = lifecycle.id_for(key), workdir
    blob = Blob.of(listing, "application/json", "changes")
    entry = FilesChanged(in_words(back, workdir), workdir, this_machine(), time.time(), blob)
    try:
        (kept := kept_for(home, undo_id)).mkdir(parents=True)
        for content in {content for change in back for content in (change.old, change.new) if content}:
            shutil.copyfile(content, kept / content.name)
        with home.db.write():
            done = lifecycle.record(home, spec, key, Outcome("succeeded", output=f"Undid run {run.id}."), entry)
            blobs.keep(home, undo_id, blobs.put(home, listing))
        for change in reversed(back):
            _clear(path := change.path, change)
        for change in back:
            _put(Path(path := change.path), change)
        for change in reversed(back):  # last, as a folder's old mode may forbid writing in it
            if change.after and stat.S_ISDIR(change.after[0]):
                Path(path := change.path).chmod(stat.S_IMODE(change.after[0]))
    except OSError as error:
        said = f"The undo stopped at {path}: {error.strerror}. Mend that, and undo run {run.id} again."
        if records.get_or_none(home, undo_id):
            lifecycle.change(home, undo_id, status="failed", reason="agent", error=said, output=None)
        raise NightcrewError(said) from None
    return done


def _clear(path: str, change: Change) -> None:
    """Remove what goes, or gives way to another kind of thing."""
    if change.before and (not change.after or stat.S_ISDIR(change.before[0]) != stat.S_ISDIR(change.after[0])):
        (os.rmdir if stat.S_ISDIR(change.before[0]) else os.unlink)(path)


def _put(path: Path, change: Change) -> None:
    if not change.after:
        return
    mode, target = change.after
    (path if stat.S_ISDIR(mode) else path.parent).mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(mode):
        return
    draft = path.with_name(f".nightcrew-{os.urandom(4).hex()}")
    try:
        if change.new:
            draft.touch(0o600)
            shutil.copyfile(change.new, draft)
            with suppress(OSError):  # root undoes for others
                owner = (path if path.exists() else path.parent).stat()
                os.chown(draft, owner.st_uid, owner.st_gid)
            draft.chmod(stat.S_IMODE(mode))
        else:
            draft.symlink_to(target)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _not_undone(home: Home, run: Run) -> list[str]:
    if isinstance(run.spec.origin, Undo):
        return []
    sent = outbox.deliveries(home, outbox.outbox.c.run_id == run.id)
    routes = sorted({each["target"] for each in sent if each["status"] != "suppressed"} - {"log"})
    messages = [f"Its messages to {', '.join(routes)}."] if routes else []
    return [*changes.not_recorded(home, run), *messages, NEVER_RECORDED]
