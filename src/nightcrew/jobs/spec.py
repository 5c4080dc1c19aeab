"""What a job is told to do, and when."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from nightcrew.config.environment import MASK
from nightcrew.config.fields import Count, Seconds, Strict, Zone, parse
from nightcrew.delivery.routes import Route, check_routes, resolve_routes
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs.sources import Source, Watch, parse_source
from nightcrew.runs import lifecycle
from nightcrew.runs.spec import RunSpec
from nightcrew.units import iso, parse_time, parse_zone


class JobSpec(Strict):
    name: str
    schedule: str | None = None
    timezone: Zone
    run: RunSpec

    missed: Literal["once", "skip", "all"] = "once"
    grace: Seconds = 300
    overlap: Literal["skip", "queue", "allow", "replace"] | None = None  # unset: due times skip, and events queue
    retries: int = Field(0, ge=0, le=100)
    jitter: Seconds = 0
    times: Count | None = None
    until: str | None = None
    after: str | None = None
    after_failure: str | None = None
    watch: str | None = None
    each: bool = False
    backfill: bool = False
    when: str | None = None
    when_changed: str | None = None
    webhook: bool = False
    on_failure: str | None = None

    @property
    def leader(self) -> str | None:
        return self.after or self.after_failure

    @property
    def alert_routes(self) -> list[Route]:
        """Those of --on-failure, or else the job's own `notify` routes."""
        routes = resolve_routes(self.on_failure or self.run.output, self.run)
        return [route for route in routes if self.on_failure or route.kind == "notify"]

    @property
    def ends_at(self) -> float:
        return parse_time(self.until, parse_zone(self.timezone)) if self.until else float("inf")


LEADER_OPTIONS = ("after", "after_failure")
DEFAULTS = {name: field.default for name, field in JobSpec.model_fields.items() if not field.is_required()}


def leader_in(options: dict[str, Any]) -> Any:
    """The name of the job that a stored spec follows."""
    return options.get("after") or options.get("after_failure")


def led_by(options: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: name for key in LEADER_OPTIONS if options.get(key)}


def build(home: Home, base: dict[str, Any], options: dict[str, Any], *, runnable: bool = True) -> JobSpec:
    """A stored spec with these options laid over it. An empty one goes back to its default. Raises UsageError."""
    if options.get("prompt") and options.get("script"):
        raise UsageError("A job has a --prompt or a --script, not both. To feed a command to a prompt, use --when.")
    own = {key: value for key, value in options.items() if key in JobSpec.model_fields}
    task = {"prompt": "", "script": None} if options.get("prompt") or options.get("script") else {}
    given = base.get("run", {}) | task | {key: options[key] for key in options.keys() - own.keys()}
    run = parse(RunSpec, {"output": "log"} | _filled(given))
    spec = parse(JobSpec, {"timezone": home.zone.key} | _filled(base | own) | {"run": run})
    if own.get("until"):
        spec = spec.model_copy(update={"until": _last_moment(str(spec.until), spec.timezone)})
    _check(spec)
    if runnable:
        check_runnable(home, spec)
    return spec


def anchored(options: dict[str, Any]) -> dict[str, Any]:
    """An edit's relative paths start where it was typed, while the job's other paths stay where they were."""
    changes = dict(options)
    here = RunSpec(cwd=changes.pop("cwd", "/"))
    if (changes.get("workdir") or "").startswith("."):
        changes["workdir"] = str(here.local_path(changes["workdir"]))
    if "context" in changes:
        changes["context"] = [str(here.local_path(name)) for name in changes["context"] if name]
    if (changes.get("watch") or "").startswith("files:") and (pattern := changes["watch"][6:].strip()):
        changes["watch"] = f"files:{here.local_path(pattern)}"
    if "watch" in changes:  # these were meant for the source before
        changes = {"backfill": None} | ({} if changes["watch"] else {"each": None}) | changes
    for key in ("output", "on_failure"):
        routes = resolve_routes(changes.get(key) or "", here)
        if any(route.kind == "file" for route in routes):
            changes[key] = ",".join(map(str, routes))
    return changes


def _filled(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, "", [""])}


def _last_moment(text: str, timezone: str) -> str | None:
    """A bare date means all of that day."""
    zone = parse_zone(timezone)
    return iso(parse_time(f"{text} 23:59:59" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text, zone), zone)


def _check(spec: JobSpec) -> None:
    if not re.fullmatch(r"(?!\.\.?$)[^\s\x00-\x1f/-][^\x00-\x1f/]{0,99}(?<!\s)", spec.name):  # it goes into URLs
        raise UsageError(
            f"{spec.name!r} cannot name a job. Use up to 100 characters: no '/', no '-' at the start, not just dots."
        )
    if not (spec.schedule or spec.leader or spec.webhook or spec.watch):
        raise UsageError("Nothing would start this job. Give it --schedule, --watch, --after or --webhook.")
    if spec.after_failure not in (None, spec.leader):
        raise UsageError("A job follows one other job. Name the same in --after and --after-failure, or add two jobs.")
    if spec.watch and (spec.leader or spec.webhook):
        raise UsageError("--watch goes with --schedule or alone, and not with --after, --after-failure or --webhook.")
    if (spec.each or spec.backfill) and not spec.watch:
        raise UsageError("--each and --backfill are about a source's items. Give the job one with --watch.")
    if not (spec.run.prompt or spec.run.script):
        raise UsageError("The job has nothing to do. Give it --prompt or --script.")
    if spec.run.host and (spec.run.script or spec.when or spec.when_changed):
        raise UsageError("--script, --when and --when-changed run on a backend. Use `--backend ssh`, not --host.")


def open_source(home: Home, job_id: str, spec: JobSpec) -> Source:
    """Raises UsageError."""
    kind, address = parse_source(str(spec.watch))
    routes = resolve_routes(f"{spec.run.output},{spec.on_failure or ''}", spec.run)
    return kind(Watch(home, address, spec.run, job_id, [Path(each.address) for each in routes if each.kind == "file"]))


def check_runnable(home: Home, spec: JobSpec) -> None:
    """Raises UsageError if this home lacks a channel, skill, model or file that the job names."""
    acted_on = spec.model_dump(include={"watch", "when", "when_changed", "timezone"})
    acted_on |= spec.run.model_dump(exclude={"prompt", "output", "persona_copy"})
    if option := next((key for key, value in acted_on.items() if MASK in str(home.env.mask(value))), None):
        raise UsageError(
            f"The job's `{option}` holds a secret, which is stored masked, so it would not work. In a command, "
            "write $NAME and list NAME in execution.pass_env. If it is no secret, take it out of .env."
        )
    if spec.watch:
        open_source(home, "", spec)
    check_routes(home, spec.on_failure or "", spec.run)
    lifecycle.admit(home, spec.run)
