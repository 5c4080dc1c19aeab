"""The timed self-drain: an ordinary quiet job, whose rules are a skill that the person may edit."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from nightcrew.bus import mailboxes
from nightcrew.home import Home
from nightcrew.jobs import jobs
from nightcrew.jobs.jobs import Job
from nightcrew.text import replace_file
from nightcrew.units import format_duration, parse_duration

SKILL = "peer-bus"
PROMPT = f"Handle the bus messages below, as the {SKILL} skill says."
NEEDED = {"skill": [SKILL], "allow": ["bus_send", "bus_broadcast", "bus_drain"]}  # so that a reply asks nobody


def skill_path(home: Home) -> Path:
    return home.path / "skills" / SKILL / "SKILL.md"


def watch(home: Home, name: str | None, every: str | None, cwd: str, **options: Any) -> Job:
    """Make the mailbox's job, or change what is given of it. `options` are those of `jobs.add`."""
    if every is not None:
        options["schedule"] = f"every {format_duration(parse_duration(every))}"
    options |= {key: [*needed, *options[key]] for key, needed in NEEDED.items() if key in options}
    if not skill_path(home).exists():
        replace_file(skill_path(home), files(__package__).joinpath("SKILL.md").read_text(encoding="utf-8"))
    with home.db.write():
        name = mailboxes.open_mailbox(home, name)
        job = f"bus-watch-{name}"
        if any(other.name == job for other in jobs.everything(home)):
            return jobs.edit(home, job, cwd=cwd, **options)
        fixed = {"name": job, "cwd": cwd, "quiet": True, "mailbox": name}
        prompt = f"You are '{name}' on the bus. {PROMPT}"
        return jobs.add(home, **{"schedule": "every 5m", "prompt": prompt} | NEEDED | options | fixed)
