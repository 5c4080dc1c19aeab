"""Finding out what is on a host, before any work goes there."""

import re
from collections.abc import Sequence
from typing import Any

from nightcrew.external.ssh import hosts, link, protocol
from nightcrew.external.ssh.errors import RefusedError, RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.home import Home
from nightcrew.runs.entries import Entry, HostProbed, every

_MARK = "nightcrew-probe"


async def probe(home: Home, target: Target) -> dict[str, Any]:
    """The `agent`, the `mode` in which it is driven, and the real path of the `workspace`. Raises RemoteError."""
    host = target.host
    binaries = {"nightcrew": host.nightcrew_binary, "hermes": host.hermes_binary}
    binaries = {agent: binary for agent, binary in binaries.items() if host.agent in (None, agent)}
    steps = [f"echo; echo {_MARK}; pwd -P"]
    for agent, binary in binaries.items():
        more = f"{link.path(binary)} chat --help || exit 1; " if agent == "hermes" else ""
        steps.append(f"if command -v {link.path(binary)} >/dev/null; then echo {agent}; {more}exit 0; fi")
    printed = (await link.call(home, target, link.in_workspace(target, "; ".join(steps)))).decode(errors="replace")
    if not (found := re.search(rf"^{_MARK}\n(.*)\n(\w*)((?s:.*))", printed, re.MULTILINE)):
        raise RemoteError("protocol_error", f"{target.alias} did not run the command. Its account needs a shell.")
    workspace, agent, usage = found.groups()
    if not agent:
        wanted, keys = " or ".join(f"`{binary}`" for binary in binaries.values()), "_binary or ".join(binaries)
        raise RemoteError(
            f"remote_{host.agent or 'agent'}_missing",
            f"There is no {wanted} on {target.alias}, on the PATH of an ssh command. Set {keys}_binary to its path.",
        )
    flags = sorted(set(re.findall(r"--[\w-]+", usage)) & {"--format", "--query-file", "--in"})
    mode = "stream-json" if "--format" in flags else "text" if "--query-file" in flags else "acp"
    mode = mode if agent == "hermes" else "attach"
    return {"agent": agent, "mode": mode, "workspace": workspace, "takes_folder": "--in" in flags}


def probed(entries: Sequence[Entry]) -> HostProbed:
    """What the latest probe found, for a run that has been sent to its host."""
    return every(HostProbed, entries)[-1]


async def check(home: Home, alias: str) -> dict[str, Any]:
    """Whether a host could take a job now. It starts none, and calls no model."""
    try:
        target = hosts.target(home, alias)
        found = await probe(home, target)
        if found["agent"] == "nightcrew":
            await protocol.ask(home, target, op="check", spec={"persona": target.profile, "model": target.host.model})
        elif found["mode"] == "acp":
            await link.call(home, target, f"{link.path(target.host.hermes_binary)} acp --check >&2")
    except RefusedError as error:
        return {"host": alias} | error.as_json()
    except RemoteError as error:
        return {"host": alias, "success": False, "error": error.error, "error_code": error.code}
    return {"host": alias, "success": True} | {key: found[key] for key in ("agent", "mode", "workspace")}
