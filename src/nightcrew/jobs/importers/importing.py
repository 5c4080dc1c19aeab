"""Reading a jobs file of any kind, and checking all of it before any is stored."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nightcrew.config.load import line_of, parse_yaml
from nightcrew.delivery.routes import check_routes, parse_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.importers import crontab, hermes, markdown, native, openclaw, paths, pruning, storing
from nightcrew.jobs.importers.imported_job import ImportedJob, job_name, refusal
from nightcrew.jobs.importers.naming import named_apart
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.spec import build, check_runnable, leader_in, led_by
from nightcrew.units import iso

SIZE_LIMIT = 20_000_000
_KINDS = "It takes what `cron export` writes, Hermes's jobs.json, OpenClaw's JSON, or a crontab."


def import_jobs(
    home: Home, text: str | None, file: Path, cwd: Path, *, dry_run: bool = False, prune: bool = False
) -> list[dict[str, Any]]:
    """What became of each job. With no `text`, `file` is a Markdown job or a folder of them.

    `cwd` is where a new job starts, unless it says.
    """
    stored = {job.name: job for job in jobs.everything(home)}
    found = _markdown(home, file) if text is None else _read(home, text, file, stored)
    whole = file.parent if text is None and not file.is_dir() else file
    place = None if str(file) == "-" else str(whole.resolve())
    if prune and (not place or whole != file):
        raise UsageError("--prune needs a folder of jobs or a jobs file, to know which jobs came from there.")
    if not found and text is None and not prune:
        raise UsageError(f"{file} holds no jobs: neither NAME.md files nor Hermes's cron/jobs.json.")
    going = pruning.gone(stored, found, str(place)) if prune else []
    results, changed = [], []
    for arrival in _leaders_first(home, found, stored):
        old, job = stored.get(arrival.name), None
        try:
            job = None if arrival.left_out else _planned(home, arrival, old, cwd)
        except UsageError as error:
            if arrival.line:
                raise refusal(arrival.file, arrival.line, f"The job '{arrival.name}': {error}") from None
            arrival.leave_out(str(error))
        results.append(
            {
                "name": arrival.name,
                "action": "skipped" if not job else "unchanged" if job == old else "updated" if old else "added",
                "status": job.status if job else None,
                "next_run": iso(job.next_at, job.zone) if job else None,
                "notes": list(dict.fromkeys(arrival.notes)),
                "changes": _changes(home, old, job) if job and old and job != old else {},
            }
        )
        if job and (job := replace(job, imported_from=place or job.imported_from)) != old:
            changed.append(job)
    if changed and not dry_run:
        storing.store(home, changed)
    if not dry_run:
        pruning.remove(home, going)
    removed: dict[str, Any] = {"action": "removed", "status": None, "next_run": None, "notes": [], "changes": {}}
    return home.env.mask(results + [{"name": job.name} | removed for job in going])


def _changes(home: Home, old: Job, new: Job) -> dict[str, dict[str, Any]]:
    before, after = (paths.relative(native.entry_of(home, job)) for job in (old, new))
    differing = [key for key in after | before if before.get(key) != after.get(key)]
    return {key: {"from": before.get(key), "to": after.get(key)} for key in differing}


def _markdown(home: Home, path: Path) -> list[ImportedJob]:
    found: dict[str, ImportedJob] = {}
    for file in markdown.files_in(path) if path.is_dir() else [path]:
        job = markdown.read(home, file)
        if (first := found.setdefault(job.name, job)) is not job:
            raise refusal(file, 1, f"{first.file.name} names the job '{job.name}' too. Rename one.")
    return list(found.values())


def _read(home: Home, text: str, file: Path, stored: dict[str, Job]) -> list[ImportedJob]:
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
        return named_apart(found, stored, task=lambda _: None)  # a name here already stands for one command
    entries = document.get("jobs") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise UsageError(f"{file} has no list of `jobs`. {_KINDS}")
    header = document if isinstance(document, dict) else {}
    if header.get("hasMore"):
        raise UsageError(f"{file} is only the first page of OpenClaw's jobs. Join the pages, and remove `hasMore`.")
    if any(isinstance(entry, dict) and isinstance(entry.get("schedule"), dict) for entry in entries):
        profile = hermes.Profile(file)
        return named_apart([_foreign(home, entry, profile) for entry in entries], stored)
    if str(header.get("version", native.VERSION)) != str(native.VERSION):
        raise UsageError(f"{file} is of version {header['version']}, not {native.VERSION}. Upgrade nightcrew.")
    return _native(home, entries, file, text.split("\n"))


def _native(home: Home, entries: list[Any], file: Path, lines: list[str]) -> list[ImportedJob]:
    found: dict[str, ImportedJob] = {}
    for index, entry in enumerate(entries):
        line = line_of(entries, (index,))
        for row, fault in native.misreadings(entry, lines):
            raise refusal(file, row, fault)
        try:
            job = native.read(home, entry, file, line)
        except UsageError as error:
            raise refusal(file, line, error) from None
        if found.setdefault(job.name, job) is not job:
            raise refusal(file, line, f"Two jobs are named '{job.name}'. Rename one.")
    return list(found.values())


def _foreign(home: Home, entry: Any, profile: hermes.Profile) -> ImportedJob:
    job = ImportedJob("?")
    try:
        job.name = job_name(entry.get("name") or entry["id"])
        if "payload" in entry:
            openclaw.read(home, entry, job)
        else:
            hermes.read(home, entry, job, profile)
    except UsageError as error:
        job.leave_out(str(error))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        job.leave_out(f"A field of it is missing, or of the wrong type: {error}.")
    return job


def _leaders_first(home: Home, found: list[ImportedJob], stored: dict[str, Job]) -> list[ImportedJob]:
    """A job can follow only one that is stored, and not in a circle."""
    waiting = {job.name: job for job in found}
    leaders = {name: leader_in(job.stored_spec) for name, job in stored.items()}
    for job in found:
        if (after := str(leader_in(job.options) or "")) and after not in waiting and after not in stored:
            try:
                after = jobs.find(home, after).name
                job.options |= led_by(job.options, after)
            except UsageError as error:
                raise refusal(job.file, job.line or 1, f"The job '{job.name}': {error}") from None
        leaders[job.name] = after
    ordered: list[ImportedJob] = []
    for job in found:
        chain, name = {}, job.name
        while name in leaders:
            chain[name], name = waiting.get(name), leaders.pop(name) or ""
        if name in chain:
            raise refusal(job.file, job.line or 1, f"--after would make a cycle: {' after '.join([*chain, name])}.")
        ordered += filter(None, reversed(chain.values()))
    return ordered


def _planned(home: Home, arrival: ImportedJob, old: Job | None, cwd: Path) -> Job:
    """The job with just the file's options, in place of `old`. If this home cannot run it, it is paused."""
    before, now = old.stored_spec if old else {"run": {"cwd": str(cwd)}}, time.time()
    options = {"name": arrival.name} | {key: before["run"].get(key) for key in ("cwd", "machine")} | arrival.options
    options["cwd"] = str(cwd / Path(str(options["cwd"] or "/")).expanduser())
    conversation = options.pop("conversation", None)
    for key in ("output", "on_failure"):
        parse_routes(options.get(key) or "")
    spec = build(home, {}, options, runnable=False)
    try:
        check_runnable(home, spec)
    except UsageError as error:
        arrival.hold(str(error))
    job = old or Job({}, "", spec.name, "active", now)
    anchor = job.anchor if spec.schedule == before.get("schedule") else now
    by_a_person = job.status == "paused" and not job.paused_by_import
    paused = by_a_person if arrival.paused is None else arrival.paused
    job = replace(
        job,
        status="paused" if paused else "active",
        paused_by_import=True if paused and not by_a_person else None,
        anchor=anchor if arrival.anchor is None or abs(arrival.anchor - anchor) < 0.001 else arrival.anchor,
        ran=job.ran if spec.times == before.get("times") else 0,
        follows=job.follows if spec.leader else None,
        conversation=conversation,
    )
    job = jobs.with_spec(home, job, spec, set(), now)
    if old and job.stored_spec != before and _meaning(job) == _meaning(old):
        job = replace(job, stored_spec=before)
    if old and job.status != "paused" != old.status and replace(job, status=old.status, next_at=old.next_at) == old:
        job = old  # a slot that is overdue stays owed
    arrival.notes += ["Its schedule has no time left."] if job.status == "done" else _dead_routes(home, job)
    return replace(job)  # without its parsed spec and schedule, which are large


def _meaning(job: Job) -> dict[str, Any]:
    """What stays the same through an export to Markdown."""
    options = paths.relative(native.options_of(job))
    return options | {"prompt": options.get("prompt", "").strip()}


def _dead_routes(home: Home, job: Job) -> Iterator[str]:
    """The store names only the first thing that a job lacks, and every channel is worth knowing of at once."""
    for route in parse_routes(job.spec.run.output) if job.status == "paused" else ():
        try:
            check_routes(home, str(route), job.spec.run)
        except UsageError as error:
            yield str(error)
