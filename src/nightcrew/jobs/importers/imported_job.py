"""A job on its way in, and what the readers of other programs' files share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightcrew.config.environment import PROVIDER_KEYS
from nightcrew.errors import UsageError
from nightcrew.home import Home

_TOOLS = {
    **dict.fromkeys(("terminal", "exec", "process"), ("shell_exec", "shell_status")),
    **dict.fromkeys(("web", "group:web"), ("web_fetch", "web_search")),
    **dict.fromkeys(("search", "web_search"), ("web_search",)),
    "web_fetch": ("web_fetch",),
    "file": ("read_file", "write_file", "edit_file"),
    "read": ("read_file",),
    "write": ("write_file",),
    "edit": ("edit_file",),
    "memory": ("memory_*",),
    "session_search": ("history_*",),
    "skills": ("skill_*",),
    "delegation": ("spawn_subagent",),
}


@dataclass
class ImportedJob:
    name: str
    options: dict[str, Any] = field(default_factory=dict)  # as `jobs.add` takes them
    paused: bool | None = None  # None if the file does not say
    anchor: float | None = None  # what its schedule counts from
    left_out: bool = False
    notes: list[str] = field(default_factory=list)
    file: Path = Path()
    line: int | None = None  # in a file of our own, where a fault is the user's to mend and stops the import

    def hold(self, why: str) -> None:
        """It would behave differently here, so a person must look before it runs."""
        self.paused = True
        self.notes.append(why)

    def leave_out(self, why: str) -> None:
        self.left_out, self.notes = True, [why]

    def take_prompt(self, prompt: str) -> None:
        # Both Hermes and OpenClaw let any job answer with a word for silence.
        self.options |= {"prompt": prompt, "quiet": True}
        if found := re.search(r"\{(now|last_run|last_output|input)\}", prompt):
            self.hold(f"Its prompt holds {found[0]}, which is a placeholder here.")

    def take_cron(self, fields: list[str]) -> None:
        """Five fields, or six with the seconds first."""
        fields = ["*" if each == "?" else each for each in fields]
        self.options["schedule"] = " ".join(fields)
        days = fields[-3::2] if len(fields) >= 5 else []
        if "*" not in days and any(each.startswith("*") for each in days):
            self.hold("It fired when the day of the month or the weekday matched. With a */N in one, both must here.")

    def take_model(self, home: Home, provider: str | None, name: str) -> None:
        known = [key for key, model in home.config.models.items() if name in (key, model.name)]
        if known or provider in (*PROVIDER_KEYS, "ollama"):
            self.options["model"] = known[0] if known else f"{provider}:{name}"
        else:
            self.hold(f"Its model '{name}' is not set up, so it would use the default. Give it --model.")

    def take_tools(self, names: list[str]) -> None:
        if "*" not in names:
            self.options["tools"] = sorted({tool for name in names for tool in _TOOLS.get(name, ())}) or ["none"]
            if lacking := [name for name in names if name not in _TOOLS]:
                self.hold(f"These of its tools have no counterpart: {', '.join(lacking)}.")

    def notify(self, channel: str, target: object = None, thread: object = None) -> str:
        """The route to a chat."""
        if channel == "discord" and target:
            self.hold(f"It went to the Discord channel {target}. Here the webhook decides: see that it posts there.")
            target = None
        return f"notify:{channel}:{target or ''}:{thread or ''}".rstrip(":")

    def mention(self, entry: dict[str, Any], keys: Iterable[str]) -> None:
        if dropped := [key for key in keys if entry.get(key)]:
            self.notes.append(f"Not carried over: {', '.join(dropped)}.")


def refusal(file: Path, line: int, fault: object) -> UsageError:
    return UsageError(f"{file}:{line}: {fault} Nothing was imported.")


def switch(entry: dict[str, Any], key: str, default: bool) -> bool:
    """In a file that was edited by hand, "false" in quotes must not turn a job on."""
    word = str(default if entry.get(key) is None else entry[key]).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise UsageError(f"{key}: Write true or false.")
    return word in ("true", "yes", "on", "1")


def job_name(wish: object) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", str(wish).replace("/", "-")).lstrip("- ")[:80].rstrip() or "job"
