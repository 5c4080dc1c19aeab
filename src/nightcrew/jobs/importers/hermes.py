"""Hermes Agent's `cron/jobs.json`."""

import shlex
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from nightcrew.agent import answers
from nightcrew.config.load import read_yaml
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.jobs.importers.imported_job import ImportedJob, switch
from nightcrew.jobs.schedules import parse_schedule
from nightcrew.units import format_duration, parse_time, parse_zone

# A gate that exits 126 fails its slot, where most other codes would only say no.
_GATE = (
    'out=$({command}) || {{ echo "The script exited $?. $out" >&2; exit 126; }}; printf \'%s\\n\' "$out"; '
    "! printf '%s\\n' \"$out\" | tail -n 1 | grep -Eq '\"wakeAgent\" *: *false'"
)
_FAILURE_CHECK = r"! head -n 1 | grep -q '^\[CRON_FAILURE\]'"


class Profile:
    """The Hermes folder that a file lies in, for its scripts and its defaults."""

    def __init__(self, file: Path) -> None:
        inside = file.absolute().parent.name == "cron"
        self.folder = file.absolute().parents[1] if inside else Path.home() / ".hermes"
        self.timezone: str | None = None
        self.catch_up = True
        if inside:
            with suppress(UsageError, AttributeError):
                config = read_yaml(self.folder / "config.yaml")
                self.timezone = config.get("timezone")
                self.catch_up = (config.get("cron") or {}).get("catch_up_missed", True)


def read(home: Home, entry: dict[str, Any], job: ImportedJob, profile: Profile) -> None:
    job.paused = not switch(entry, "enabled", True) or entry.get("state") == "paused"
    schedule = entry["schedule"]
    zone = entry.get("timezone") or schedule.get("timezone") or schedule.get("tz") or profile.timezone
    job.options |= {"timezone": zone or home.zone.key, "workdir": entry.get("workdir"), "quiet": True}
    if not zone and schedule.get("kind") == "cron":
        job.notes.append(f"Neither it nor its profile names a zone, so its times are read in {home.zone.key}.")
    _schedule(entry, job)
    _lateness(entry, job, profile)
    if switch(entry, "no_agent", False):
        job.options["script"] = _command(entry, "script", job, profile)
    else:
        _agent(home, entry, job, profile)
    if entry.get("monitor_script"):
        job.options["when_changed"] = _command(entry, "monitor_script", job, profile)
    elif entry.get("monitor_url"):
        job.options["when_changed"] = shlex.join(["curl", "-fsSL", "--url", entry["monitor_url"]])
    if "when_changed" in job.options:
        job.notes.append("Its prompt gets the monitor's whole output as well as a diff.")
    job.options["output"] = _routes(entry.get("deliver") or "local", entry, job)
    if entry.get("failure_deliver"):
        job.options["on_failure"] = _routes(entry["failure_deliver"], entry, job)
    job.mention(entry, ("reasoning_effort", "attach_to_session"))


def _schedule(entry: dict[str, Any], job: ImportedJob) -> None:
    match entry["schedule"]:
        case {"kind": "cron", "expr": str(text)}:
            fields = text.split()
            job.take_cron([*fields[5:], *fields[:5]])  # croniter has the seconds last
        case {"kind": "interval", "minutes": minutes}:
            step = float(minutes) * 60
            job.options["schedule"] = f"every {format_duration(step)}"
            if entry.get("next_run_at"):
                job.anchor = parse_time(entry["next_run_at"], parse_zone(job.options["timezone"])) - step
        case {"kind": "once", "run_at": moment}:
            job.options["schedule"] = f"at {moment}"
        case other:
            raise UsageError(f"Its schedule has no counterpart: {other}.")
    if times := (repeat := entry.get("repeat") or {}).get("times"):
        if (left := int(times) - int(repeat.get("completed") or 0)) <= 0:
            raise UsageError("It has run as often as it was to.")
        job.options["times"] = None if entry["schedule"]["kind"] == "once" else left


def _lateness(entry: dict[str, Any], job: ImportedJob, profile: Profile) -> None:
    """Past its grace a slot runs once, unless catch-up is off. A grace of 0 turns that off too."""
    if entry.get("grace_minutes") is not None:
        job.options["grace"] = float(entry["grace_minutes"]) * 60
    if not switch(entry, "catch_up", profile.catch_up) or job.options.get("grace") == 0:
        now = time.time()
        schedule = parse_schedule(job.options["schedule"], parse_zone(job.options["timezone"]), now)
        times = list(islice(schedule.times(now), 2)) or [now]
        job.options["missed"] = "skip"
        job.options.setdefault("grace", min(max((times[-1] - times[0]) / 2, 120), 7200))  # Hermes's own default


def _agent(home: Home, entry: dict[str, Any], job: ImportedJob, profile: Profile) -> None:
    named = _listed(entry.get("skills") or entry.get("skill"))
    skills = [name if (home.path / "skills" / name).is_dir() else name.rpartition("/")[2] for name in named]
    fallback = "Follow the attached skills." if skills else "Report on this output." if entry.get("script") else ""
    job.take_prompt(entry.get("prompt") or fallback)
    job.options["skill"] = skills
    if entry.get("output_schema"):
        job.options["answer_schema"] = answers.checked(entry["output_schema"], "Its output_schema")
    if "[CRON_FAILURE]" in job.options["prompt"]:
        job.options["check"] = _FAILURE_CHECK
    if entry.get("script"):
        job.options["when"] = _GATE.format(command=_command(entry, "script", job, profile))
    for source in _listed(entry.get("context_from")):
        if source in ("self", entry.get("id")):
            job.options["prompt"] += "\n\nYour last result:\n{last_output}"
        else:
            job.hold(
                f"Its prompt got the latest output of the job '{source}'. Use --after, or `--output memory` there."
            )
    if entry.get("model"):
        job.take_model(home, None if entry.get("base_url") else entry.get("provider"), entry["model"])
    elif entry.get("provider") or entry.get("base_url"):
        job.hold("It named a provider of its own, and would use the default model. Give it --model.")
    if entry.get("enabled_toolsets"):
        job.take_tools(_listed(entry["enabled_toolsets"]))


def _command(entry: dict[str, Any], key: str, job: ImportedJob, profile: Profile) -> str:
    path = profile.folder / "scripts" / Path(entry[key]).expanduser()
    if not path.is_file():
        job.hold(f"Its script {path} is not there.")
    interpreter = "bash" if path.suffix in (".sh", ".bash") else entry.get("interpreter") or "python3"
    return shlex.join([str(Path(interpreter).expanduser()), str(path)])


def _routes(targets: str | list[str], entry: dict[str, Any], job: ImportedJob) -> str:
    routes, origin = [], entry.get("origin") or {}
    for target in _listed(targets):
        if target == "local":
            routes.append("log")
        elif target == "origin" and origin.get("platform"):
            routes.append(job.notify(origin["platform"], origin.get("chat_id"), origin.get("thread_id")))
        elif target.partition(":")[0] in ("origin", "all", "bot-chat"):
            job.hold(f"It was delivered to '{target}', which names no channel here. Give it --output.")
        else:
            routes.append(job.notify(*target.split(":", 2)))
    return ",".join(routes) or "log"


def _listed(value: str | list[str] | None) -> list[str]:
    return [each.strip() for each in (value.split(",") if isinstance(value, str) else value or []) if each.strip()]
