"""Telling the files that a job wrote from those that were dropped for it.

No system says who wrote a file, and to take a person's for the job's would lose it. So a file is the job's only if it
changed during one of the job's calls, and that call gives its name away.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import func, select

from nightcrew.jobs.sources import Watch
from nightcrew.policy.acts import SHELL, WRITES
from nightcrew.runs import journal, records
from nightcrew.runs.entries import CallPermitted, Entry, Intent, ItemsTaken, ModelReply, ToolResult, every, last
from nightcrew.runs.records import Run
from nightcrew.runs.tables import runs

SLACK = 0.02  # a file's time comes from a coarser clock


def is_own_output(watch: Watch, path: Path) -> bool:
    try:
        at = path.stat().st_ctime
    except OSError:
        return False
    if path.resolve() in {output.resolve() for output in watch.outputs}:
        return True
    then = runs.c.started_at <= at + SLACK, func.coalesce(runs.c.finished_at, at) >= at
    roots = select(runs.c.id).where(runs.c.job_id == watch.job_id, *then)
    named = re.compile(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])")
    for run in records.newest(watch.home, runs.c.root.in_(roots)):
        entries = journal.read(watch.home, run.id)
        given = [Path(title) for taken in every(ItemsTaken, entries) for title in taken.titles]
        derived = any(path.name.startswith(f"{each.stem}.") and path.name != each.name for each in given)
        if any(named.search(said) or (derived and is_command) for said, is_command in _calls_at(at, run, entries)):
            return True
    return False


def _calls_at(at: float, run: Run, entries: list[Entry]) -> Iterator[tuple[str, bool]]:
    """The path or the command of each call that was under way, and whether it is a command."""
    if run.spec.script and (began := last(Intent, entries)) and began.at <= at + SLACK:
        yield run.spec.script, True
    ends = {result.key: result.at for result in every(ToolResult, entries)}
    starts = {entry.key: entry.at for entry in entries if isinstance(entry, Intent | CallPermitted)}
    ours = [call for reply in every(ModelReply, entries) for call in reply.calls if call.name in (SHELL, *WRITES)]
    for key, args in [(c.key, c.args) for c in ours] + [(c.key, c.args) for c in every(CallPermitted, entries)]:
        if key in starts and starts[key] - SLACK <= at <= ends.get(key, at):
            yield str(args.get("command") or args.get("path")), "command" in args
