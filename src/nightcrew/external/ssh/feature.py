import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select

from nightcrew.errors import unknown
from nightcrew.external.ssh import hosts, slots
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.external.ssh.slots import placements
from nightcrew.home import Home
from nightcrew.policy.rules import read_rules
from nightcrew.runs.executors import RemoteHost
from nightcrew.runs.feature import Feature, Finding
from nightcrew.runs.records import Run
from nightcrew.runs.session import Session, Tool
from nightcrew.runs.spec import RunSpec
from nightcrew.store.database import in_pages


class Delegation(Feature):
    """The tools with which a run hands tasks to other machines."""

    def tools(self, home: Home, spec: RunSpec) -> Sequence[Tool]:
        # Machines that list each other as hosts could otherwise pass one task round for ever.
        if not home.config.remote.hosts or (spec.hops and spec.hops >= home.config.limits.subagent_depth):
            return ()
        from nightcrew.external.ssh import tools

        return tools.TOOLS

    async def prepare(self, session: Session) -> None:
        if "remote_delegate_task" in session.tools:
            session.instructions.append(_hosts_in_words(session.home))


class RemoteRuns(Feature):
    """The runs that another machine works on."""

    executors = (RemoteHost,)

    def admit(self, home: Home, spec: RunSpec) -> RunSpec:
        read_rules(spec.allow)
        return hosts.cut_to_caps(spec, *(target.host for target in hosts.candidates(home, spec)))

    async def release(self, session: Session, final: bool) -> None:
        from nightcrew.external.ssh import agent

        await agent.stop(session, final=final)

    def turn_ended(self, home: Home, run: Run) -> None:
        if run.stored_spec.get("host"):
            slots.free(home, run.id)

    def describe(self, home: Home, described: dict[str, dict[str, Any]]) -> None:
        for run in described.values():
            run["host"] = None
        for ids in in_pages(described if home.config.remote.hosts else ()):
            for row in home.db.rows(select(placements).where(placements.c.run_id.in_(ids))):
                described[row["run_id"]]["host"] = row["host"]

    def examine(self, home: Home) -> Iterator[Finding]:
        remote = home.config.remote
        if (default := remote.default_host) and default.partition(":")[0] not in (*remote.hosts, hosts.AUTO):
            yield Finding("remote", "failed", f"remote.default_host: {unknown('host', default, remote.hosts)}")
        for alias in remote.hosts:
            try:
                client = hosts.settings(home, alias).ssh_binary
            except RefusedError as error:
                yield Finding("remote", "failed", str(error))
                continue
            if shutil.which(Path(client).expanduser()):
                yield Finding("remote", "ok", f"{alias}. Try it with `nightcrew remote check {alias}`.")
            else:
                yield Finding("remote", "failed", f"{alias}: There is no `{client}` here. Install OpenSSH.")


def _hosts_in_words(home: Home) -> str:
    lines = ["Remote hosts (`auto` or `auto:LABEL` picks a free one):"]
    for alias, host in home.config.remote.hosts.items():
        known = {"labels": ", ".join(host.labels), "profiles": ", ".join(host.allowed_profiles)}
        known["workspaces under"] = host.workspace_root or ""
        details = [f"{name} {value}" for name, value in known.items() if value]
        lines += [f"- {'; '.join([alias, *details])}"] if host.enabled else []
    return "\n".join(lines)
