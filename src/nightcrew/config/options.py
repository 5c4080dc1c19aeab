"""The command line's options, as a program names them over HTTP or in Python."""

import re

RUN_OPTIONS = (
    *("output", "backend", "persona", "model", "agent", "host", "label", "workdir", "context", "skill", "memory"),
    *("allow_read", "allow_write", "allow_host"),
    *("tools", "allow", "max_iterations", "timeout", "max_cost", "check"),
    *("worktree", "share_workdir"),
)
REPEATED = ("context", "skill", "allow", "allow_read", "allow_write", "allow_host")


def flags_as_fields(message: str) -> str:
    """`--max-cost` becomes `max_cost`. A quoted value or command stays as it is."""
    return re.sub(
        r"`.*?`|(?<!\w)'.*?'|(?<!\S)--([a-z][a-z-]*)",
        lambda found: f"`{found[1].replace('-', '_')}`" if found[1] else found[0],
        message,
    )
