"""Our own jobs file: the options of `cron add`, in a fixed order, with nothing that changes when a job runs."""

import re
from collections.abc import Iterator
from datetime import UTC, date
from io import StringIO
from itertools import takewhile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from nightcrew.config.environment import MASK
from nightcrew.config.fields import VARIABLE
from nightcrew.errors import UsageError, suggest
from nightcrew.home import Home
from nightcrew.jobs.importers.imported_job import ImportedJob, switch
from nightcrew.jobs.jobs import Job
from nightcrew.jobs.spec import JobSpec
from nightcrew.runs.spec import RunSpec
from nightcrew.units import format_duration, iso, parse_time

VERSION = 1
_FIRST = ("name", "schedule", "timezone", "prompt", "script", "output")
_DURATIONS = ("grace", "jitter", "timeout")
_ROUTES = ("output", "on_failure")
_FIELDS = JobSpec.model_fields | RunSpec.model_fields
_KEYS = sorted({*_FIELDS, "paused", "anchor", "conversation"} - {"run"})
_LISTS = [key for key, field in _FIELDS.items() if field.default == []]
FREE_TEXT = ("prompt", "script", "when", "when_changed", "watch", "check")


def export(home: Home, jobs: list[Job]) -> dict[str, Any]:
    return {"version": VERSION, "jobs": [entry_of(home, job) for job in jobs]}


def with_bare_urls(document: dict[str, Any]) -> list[str]:
    """The exported jobs that name a webhook with no part of its URL hidden."""
    return [
        job["name"]
        for job in document["jobs"]
        if any(re.search(r"webhook:http[^,$[]*(,|$)", job.get(key, "")) for key in _ROUTES)
    ]


def as_yaml(document: dict[str, Any]) -> str:
    def readable(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: readable(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(readable, value))
        if not isinstance(value, str) or value.isprintable():
            return value
        block = value == value.lstrip() and value.replace("\n", "").isprintable()
        return LiteralScalarString(value) if block else DoubleQuotedScalarString(value)

    yaml, text = YAML(), StringIO()
    yaml.width = 10**9
    yaml.indent(sequence=4, offset=2)
    yaml.dump(readable(document), text)
    return text.getvalue()


def options_of(job: Job) -> dict[str, Any]:
    stored = dict(job.stored_spec)
    return dict(stored.pop("run") | stored)


def entry_of(home: Home, job: Job) -> dict[str, Any]:
    options = options_of(job)
    if not home.db.shared:  # only in a cluster does it matter which machine a job's paths are on
        options.pop("machine", None)
    options |= {key: format_duration(options[key]) for key in _DURATIONS if key in options}
    options |= {key: _without_secrets(home, options[key]) for key in _ROUTES if options.get(key)}
    if options.get("schedule", "").strip().lower().startswith(("every", "in ", "rrule")):
        options["anchor"] = iso(job.anchor)
    if job.conversation:
        options["conversation"] = job.conversation
    if job.status == "paused":
        options["paused"] = True
    return home.env.mask({key: options[key] for key in (*_FIRST, *sorted(options)) if key in options})


def _without_secrets(home: Home, routes: str) -> str:
    env = home.env
    if env.mask(routes) != routes:
        for name, value in sorted(env.variables.items(), key=lambda pair: -len(pair[1])):
            if env.mask(value) == MASK:
                routes = routes.replace(value, f"${{{name}}}")
    return routes


def misreadings(entry: Any, lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line on which YAML would drop, in silence, what may be part of a value."""
    for key, (row, column, *_) in (getattr(getattr(entry, "lc", None), "data", None) or {}).items():
        if entry.fa.flow_style():
            if entry[key] is None:
                yield row + 1, f"'{key}' has no value. If it belongs to the text before the comma, quote that text."
            continue
        below = (lines[n] for n in range(row + 1, len(lines)))
        deeper = takewhile(lambda line: not line[: column + 1].strip(), below)  # noqa: B023
        written = re.sub(r"^\s*&\S+", "", "\n".join([lines[row][column:].partition(":")[2], *deeper]))
        if entry[key] is None and not re.match(r"\s*(null|~)", written, re.IGNORECASE):
            yield row + 1, f"'{key}' has no value. Give it one, in quotes if it starts with #, or remove the line."
        elif isinstance(entry[key], str) and written.lstrip()[:1] not in "'\"|>*":
            free = str(key).replace("-", "_") in FREE_TEXT
            if re.search(r"\s#" if free else r"\S[ \t]#\w", written) and key != "schedule":
                yield row + 1, f"YAML would drop the rest of '{key}' from its # on. Put the value in quotes."


def read(home: Home, entry: Any, file: Path, line: int) -> ImportedJob:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str | int):
        raise UsageError("Each job must be a mapping with a `name`.")
    options = {
        {"tz": "timezone"}.get(key, str(key).replace("-", "_")): value.isoformat() if isinstance(value, date) else value
        for key, value in entry.items()
    }
    if "notes" in options:  # as format 1 wrote a bus watch, or a job that an agent made
        from nightcrew.store.migrations.format2.typed_specs import typed

        options = typed(options)
    if stray := next((key for key in options if key not in _KEYS), None):
        raise UsageError(f"Unknown key '{stray}'. {suggest(stray, _KEYS)}")
    anchor = options.pop("anchor", None)
    job = ImportedJob(str(options.pop("name")), options, file=file, line=line)
    job.paused = None if options.get("paused") is None else switch(options, "paused", False)
    options.pop("paused", None)
    job.anchor = parse_time(str(anchor), UTC) if anchor else None
    for key in _LISTS:
        if isinstance(options.get(key), str):
            options[key] = [options[key]]
    for key in _ROUTES:
        if routes := options.get(key):
            text = ",".join(map(str, routes)) if isinstance(routes, list) else str(routes)
            options[key] = VARIABLE.sub(lambda match: home.env.variables.get(match[1], match[0]), text)
            if lacking := VARIABLE.search(options[key]):
                options[key] = "log"
                job.hold(f"Its {key} needs {lacking[1]}. Set it in .env, and import again.")
            if MASK in options[key]:
                options[key] = "log"
    if MASK in str(entry):
        job.hold("A secret was masked in it. Put the value back, or name it as a variable.")
    return job
