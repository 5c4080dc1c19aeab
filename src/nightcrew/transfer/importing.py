"""Reading a jobs file of any kind, and storing all of it in one transaction."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nightcrew.config.load import line_of, parse_yaml
from nightcrew.delivery.routes import check_routes, parse_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.schedule import jobs
from nightcrew.transfer import crontab, hermes, native, openclaw, storing
from nightcrew.transfer.arrival import Arrival, job_name
from nightcrew.units import iso

SIZE_LIMIT = 20_000_000
_KINDS = "It takes the YAML of `cron export`, Hermes's jobs.json, OpenClaw's JSON, or a crontab."


class _Undo(Exception):
    """Ends a dry run, which is the real thing rolled back."""


def import_jobs(home: Home, text: str, file: Path, cwd: Path, *, dry_run: bool = False) -> list[dict[str, Any]]:
    """What became of each job. `cwd` is where a new job starts, unless it says."""
    arrivals = _leaders_first(_read(home, text, file))
    with suppress(_Undo), home.db.write():
        results = [_store(home, arrival, file, cwd) for arrival in arrivals]
        if dry_run:
            raise _Undo
    return home.env.mask(results)


def _read(home: Home, text: str, file: Path) -> list[Arrival]:
    if text.lstrip().startswith(("{", "[")) or file.suffix.lower() == ".json":
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{file} is not valid JSON: {error}.") from None
    elif file.suffix.lower() in (".yaml", ".yml") or re.search(r"(?m)^(jobs|- +\w+):", text):
        document = parse_yaml(text, file)
    else:
        found = crontab.read(text, file)
        if not any(job.options for job in found):
            raise UsageError(f"{file} holds no jobs that `cron import` can read. {_KINDS}")
        return _named_apart(found)
    entries = document.get("jobs") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise UsageError(f"{file} has no list of `jobs`. {_KINDS}")
    header = document if isinstance(document, dict) else {}
    if header.get("hasMore"):
        raise UsageError(f"{file} is only the first page of OpenClaw's jobs. Join the pages, and remove `hasMore`.")
    if any(isinstance(entry, dict) and isinstance(entry.get("schedule"), dict) for entry in entries):
        profile = hermes.Profile(file)
        return _named_apart([_foreign(home, entry, profile) for entry in entries])
    if str(header.get("version", native.VERSION)) != str(native.VERSION):
        raise UsageError(f"{file} is of version {header['version']}, not {native.VERSION}. Upgrade nightcrew.")
    return _native(home, entries, file, text.split("\n"))


def _native(home: Home, entries: list[Any], file: Path, lines: list[str]) -> list[Arrival]:
    found: dict[str, Arrival] = {}
    for index, entry in enumerate(entries):
        line = line_of(entries, (index,))
        for row, fault in native.misreadings(entry, lines):
            raise _refusal(file, row, fault)
        try:
            job = native.read(home, entry, line)
        except UsageError as error:
            raise _refusal(file, line, error) from None
        if found.setdefault(job.name, job) is not job:
            raise _refusal(file, line, f"Two jobs are named '{job.name}'. Rename one.")
    return list(found.values())


def _foreign(home: Home, entry: Any, profile: hermes.Profile) -> Arrival:
    job = Arrival("?")
    try:
        job.name = job_name(entry.get("name") or entry["id"])
        openclaw.read(home, entry, job) if "payload" in entry else hermes.read(home, entry, job, profile)
    except UsageError as error:
        job.leave_out(str(error))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        job.leave_out(f"A field of it is missing, or of the wrong type: {error}.")
    return job


def _named_apart(found: list[Arrival]) -> list[Arrival]:
    """Other programs let jobs share a name."""
    taken, seen = {job.name for job in found}, set()
    for job in found:
        if job.name in seen:
            job.name = next(name for n in range(2, len(found) + 2) if (name := f"{job.name}-{n}") not in taken)
            taken.add(job.name)
        seen.add(job.name)
    return found


def _leaders_first(found: list[Arrival]) -> list[Arrival]:
    """A job can follow only one that is stored. A cycle is left for the store to refuse."""
    waiting = {job.name: job for job in found}
    ordered: list[Arrival] = []
    for job in found:
        chain, name = [], job.name
        while link := waiting.pop(name, None):
            chain.append(link)
            name = str(link.options.get("after"))
        ordered += reversed(chain)
    return ordered


def _store(home: Home, arrival: Arrival, file: Path, cwd: Path) -> dict[str, Any]:
    if not arrival.left_out:
        old = next(iter(jobs.where(home, jobs.jobs.c.name == arrival.name)), None)
        before = old.stored_spec["run"] if old else {"cwd": str(cwd)}
        options = {"name": arrival.name, "cwd": before.get("cwd"), "machine": before.get("machine")} | arrival.options
        options["cwd"] = str(cwd / Path(str(options["cwd"] or "/")).expanduser())
        try:
            for key in ("output", "on_failure"):
                parse_routes(options.get(key) or "")
            job, lack = storing.put(home, old, options, paused=arrival.paused, anchor=arrival.anchor)
        except UsageError as error:
            if arrival.line:
                raise _refusal(file, arrival.line, f"The job '{arrival.name}': {error}") from None
            arrival.leave_out(str(error))
        else:
            over = "Its schedule has no time left." if job.status == "done" else None
            return {
                "name": job.name,
                "action": "unchanged" if job == old else "updated" if old else "added",
                "status": job.status,
                "next_run": iso(job.next_at, job.zone),
                "notes": [
                    note for note in dict.fromkeys((*arrival.notes, lack, *_dead_routes(home, job), over)) if note
                ],
            }
    return {"name": arrival.name, "action": "skipped", "status": None, "next_run": None, "notes": arrival.notes}


def _dead_routes(home: Home, job: jobs.Job) -> Iterator[str]:
    """The store names only the first thing that a job lacks, and every channel is worth knowing of at once."""
    for route in parse_routes(job.spec.run.output) if job.status == "paused" else ():
        try:
            check_routes(home, str(route), job.spec.run)
        except UsageError as error:
            yield str(error)


def _refusal(file: Path, line: int, fault: object) -> UsageError:
    return UsageError(f"{file}:{line}: {fault} Nothing was imported.")
