"""Rules as people write them: TOOL, or TOOL(GLOB)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nightcrew.errors import UsageError

# All of our own, whether or not this home offers them.
TOOLS = (
    *("shell_exec", "shell_status", "read_file", "write_file", "edit_file", "attach_file"),
    *("web_fetch", "web_search", "history_search", "history_read", "memory_read", "memory_write", "skill_read"),
    *("ask_human", "report_failure", "output_read", "spawn_subagent"),
    *("cron_create", "cron_list", "cron_update", "cron_delete", "state_write"),
    *("bus_send", "bus_broadcast", "bus_peers", "bus_drain"),
    *("remote_delegate_task", "remote_worker_status", "remote_worker_result", "remote_worker_cancel"),
)
_FORM = re.compile(r"([\w.*?-]+)\s*(?:\((.+)\))?", re.DOTALL)
_HAL0 = {
    "shell.*": ("shell_exec", "shell_status"),
    "files.*": ("read_file", "attach_file", "write_file", "edit_file"),
    "files.read.*": ("read_file", "attach_file"),
    "files.write.*": ("write_file", "edit_file"),
    "memory.*": ("memory_read", "memory_write"),
    "memory.read.*": ("memory_read",),
    "memory.write.*": ("memory_write",),
    "search.*": ("web_fetch", "web_search"),
}


@dataclass(frozen=True)
class Rule:
    text: str
    tools: tuple[str, ...]
    glob: str | None

    @classmethod
    def of(cls, text: str) -> "Rule":
        if not (form := _FORM.fullmatch(text.strip())):
            raise UsageError(f"'{text}' is not a rule. Write TOOL or TOOL(GLOB), such as shell_exec(git commit *).")
        glob = form[2] and form[2].strip()
        return cls(form[0], _HAL0.get(form[1], (form[1],)), None if glob == "*" else glob)

    @property
    def foreign(self) -> bool:
        """One of hal0's dotted rules that means nothing here."""
        return "." in self.tools[0]

    def names(self, *tools: str) -> bool:
        return any(fnmatchcase(tool, pattern) for tool in tools for pattern in self.tools)


def read_rules(texts: Iterable[str]) -> list[Rule]:
    return [Rule.of(text) for text in texts]
