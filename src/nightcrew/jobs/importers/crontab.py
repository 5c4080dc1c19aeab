"""A user's crontab. Each line becomes a script job that runs as cron would have run it."""

import hashlib
import re
import shlex
from pathlib import Path

from nightcrew.jobs.importers.imported_job import ImportedJob, job_name
from nightcrew.units import machine_zone

_SETTING = re.compile(r"""([A-Za-z_]\w*)\s*=\s*(["']?)(.*)\2""")
_ENTRY = re.compile(r"(@\w+|[\d*]\S*(?:\s+\S+){4})\s+(\S.*)")
# cron has no time limit, does not look whether the run before has ended, and owes nothing after an outage.
_AS_CRON = {"missed": "skip", "overlap": "allow", "timeout": "30d", "backend": "local"}


def read(text: str, file: Path) -> list[ImportedJob]:
    found: list[ImportedJob] = []
    settings: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if setting := _SETTING.fullmatch(line):
            settings[setting[1]] = setting[3]
        elif entry := _ENTRY.fullmatch(line):
            found.append(_job(" ".join(entry[1].split()), entry[2], settings, file))
        elif line and not line.startswith("#"):
            found.append(ImportedJob(f"line {number}", left_out=True, notes=["It is no schedule with a command."]))
    return found


def _job(schedule: str, command: str, settings: dict[str, str], file: Path) -> ImportedJob:
    # A crontab has no names. This one stays the same when lines move or a schedule changes.
    first, _, rest = command.replace("\t", " ").partition(" ")
    program = re.sub(r"[^\w.-]", "", Path(first).name)[:40]
    job = ImportedJob(job_name(f"{program}-{hashlib.sha256(command.encode()).hexdigest()[:6]}"))
    if file.absolute() == Path("/etc/crontab") or file.absolute().parent.name == "cron.d" or first == "root":
        job.hold(f"It ran as the user {first}, and would run as you.")
        command = rest.strip()
    if schedule == "@reboot":
        job.leave_out("@reboot has no counterpart.")
    elif settings.get("MAILTO"):
        job.hold(f"Its output was mailed to {settings['MAILTO']}. Give it --output.")
    job.options = _AS_CRON | {
        "schedule": schedule,
        "timezone": settings.get("CRON_TZ") or machine_zone(),
        "script": _script(command, settings),
        "cwd": settings.get("HOME") or str(Path.home()),
    }
    return job


def _script(command: str, settings: dict[str, str]) -> str:
    """In a crontab a bare % ends the command, and what follows is its input."""
    command, *lines = (part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", command))
    shell = settings.get("SHELL", "/bin/sh")
    if lines or shell != "/bin/sh":
        command = shlex.join([shell, "-c", command])
    if lines:
        command = shlex.join(["printf", "%s\\n", "\n".join(lines).removesuffix("\n")]) + f" | {command}"
    variables = {name: value for name, value in settings.items() if name not in ("MAILTO", "CRON_TZ", "SHELL")}
    return "".join(f"export {name}={shlex.quote(value)}; " for name, value in variables.items()) + command
