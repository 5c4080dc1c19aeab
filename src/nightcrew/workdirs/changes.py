"""What a run changed, read back from its journal, and shown as a diff."""

import difflib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, select

from nightcrew.errors import ConflictError
from nightcrew.home import Home
from nightcrew.runs import blobs, journal
from nightcrew.runs.entries import FilesChanged, NotRecorded
from nightcrew.runs.records import Run
from nightcrew.runs.spec import this_machine
from nightcrew.runs.tables import runs
from nightcrew.workdirs.checkpoints import Checkpoint, Version, kept_for

LARGEST_SHOWN = 1_000_000
CUT_OFF = "The worker stopped in the middle, so what its last call changed may not be recorded."


@dataclass(frozen=True)
class Change:
    path: str  # absolute
    before: Version | None
    after: Version | None
    old: Path | None = None  # where the contents are
    new: Path | None = None
    began: float = 0
    ended: float = 0

    @property
    def kind(self) -> str:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    @property
    def is_folder(self) -> bool:
        return all(stat.S_ISDIR(version[0]) for version in (self.before, self.after) if version)

    def name(self, workdir: str) -> str:
        """As people read it."""
        return os.fsencode(self.path.removeprefix(f"{workdir.rstrip('/')}/")).decode(errors="replace")


def between(before: Checkpoint, after: Checkpoint) -> list[Change]:
    if before is after:
        return []
    paths = {path for path, version in after.items() if before.get(path) != version} | (before.keys() - after.keys())
    return [Change(path, before.get(path), after.get(path)) for path in sorted(paths)]


def pack(changes: Sequence[Change]) -> bytes:
    return json.dumps([(change.path, change.before, change.after) for change in changes]).encode()


def unpack(home: Home, run_id: str, entry: FilesChanged) -> Iterator[Change]:
    kept = kept_for(home, run_id)
    for path, *versions in json.loads(blobs.read(home, entry.listing)):
        before, after = (tuple(version) if version else None for version in versions)
        old, new = (kept / one[1] if one and stat.S_ISREG(one[0]) else None for one in (before, after))
        yield Change(path, before, after, old, new, entry.began, entry.at)


def family(run: Run) -> ColumnElement[bool]:
    """A run and its subagents, at any depth."""
    tree = select(runs.c.id).where(runs.c.id == run.id).cte(recursive=True)
    return runs.c.id.in_(select(tree.union(select(runs.c.id).where(runs.c.parent == tree.c.id)).c.id))


def recorded(home: Home, run: Run) -> list[tuple[str, FilesChanged]]:
    return sorted(journal.read_kind(home, FilesChanged, family(run)), key=lambda found: found[1].at)


def net(home: Home, entries: Sequence[tuple[str, FilesChanged]]) -> list[Change]:
    """One change for each path. A path that someone else changed between two calls has one for each stretch."""
    stretches: dict[str, list[Change]] = {}
    for run_id, entry in entries:
        if entry.machine != this_machine() and not kept_for(home, run_id).is_dir():
            raise ConflictError(f"The run changed files on the machine {entry.machine}. Type this there.")
        for change in unpack(home, run_id, entry):
            earlier = stretches.setdefault(change.path, [])
            # Subagents that work side by side each see the other's changes too.
            if earlier and (earlier[-1].after == change.before or change.began < earlier[-1].ended):
                first = min(earlier.pop(), change, key=lambda each: each.began)
                change = replace(change, before=first.before, old=first.old, began=first.began)
            earlier.append(change)
    return [change for path in sorted(stretches) for change in stretches[path] if change.before != change.after]


def not_recorded(home: Home, run: Run) -> list[str]:
    said = [entry.text for _, entry in journal.read_kind(home, NotRecorded, family(run))]
    return list(dict.fromkeys([*said, CUT_OFF] if run.status == "interrupted" else said))


def diff(home: Home, run: Run) -> dict[str, Any]:
    """What a run and its subagents changed: `files`, a unified `diff`, and what is `not_recorded`."""
    entries = recorded(home, run)
    workdir = entries[0][1].workdir if entries else ""
    shown = [change for change in net(home, entries) if not change.is_folder]
    return {
        "run_id": run.id,
        "workdir": workdir or None,
        "files": listed(shown, workdir),
        "diff": home.env.mask("".join(line for change in shown for line in _patch(change, change.name(workdir)))),
        "not_recorded": not_recorded(home, run),
    }


def listed(changes: Sequence[Change], workdir: str) -> list[dict[str, str]]:
    return [{"path": change.name(workdir), "change": change.kind} for change in changes if not change.is_folder]


def _patch(change: Change, name: str) -> Iterator[str]:
    """In git's format, so that `git apply` takes it."""
    before, after = (one if one and not stat.S_ISDIR(one[0]) else None for one in (change.before, change.after))
    a, b = (_quoted(f"{side}/{name.lstrip('/')}") for side in "ab")
    yield f"diff --git {a} {b}\n"
    if before and after:
        yield f"old mode {before[0]:o}\nnew mode {after[0]:o}\n" if before[0] != after[0] else ""
    elif only := before or after:
        yield f"{'deleted' if before else 'new'} file mode {only[0]:o}\n"
    old, new = _lines(before, change.old), _lines(after, change.new)
    if old is None or new is None:
        yield "" if change.old == change.new else f"Files {a} and {b} differ: they are binary, large or pruned.\n"
        return
    for line in difflib.unified_diff(old, new, a if before else os.devnull, b if after else os.devnull):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _quoted(name: str) -> str:
    return name if name.isprintable() and '"' not in name else json.dumps(name, ensure_ascii=False)


def _lines(version: Version | None, content: Path | None) -> list[str] | None:
    if version is None or content is None:
        return [os.fsencode(version[1]).decode(errors="replace")] if version else []
    if not content.exists() or content.stat().st_size > LARGEST_SHOWN or b"\0" in (data := content.read_bytes()):
        return None
    *whole, last = data.decode(errors="replace").split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
