"""The boundaries that are checked on this machine: which host, workspace and profile a task may have."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from nightcrew.config.settings import RemoteHost
from nightcrew.errors import suggest
from nightcrew.external.ssh.errors import RefusedError
from nightcrew.home import Home
from nightcrew.runs.spec import RunSpec

AUTO = "auto"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_NAME_RULE = "1 to 64 letters, digits and _.-, starting with a letter or a digit"
_DESTINATION = re.compile(r"(?!-)[^\s\0]{1,512}")


@dataclass(frozen=True)
class Target:
    """A host, and what a task is allowed there."""

    alias: str
    host: RemoteHost
    workspace: str | None
    profile: str | None


def settings(home: Home, alias: str) -> RemoteHost:
    hosts = home.config.remote.hosts
    if alias not in hosts:
        hint = suggest(alias, hosts) if hosts else "Add it under `remote.hosts` in config.yaml."
        raise RefusedError("unknown_host", f"Unknown host '{alias}'. {hint}")
    if flaw := _flaw(alias, hosts[alias]):
        raise RefusedError("invalid_config", f"config.yaml: remote.hosts.{alias}: {flaw}")
    return hosts[alias]


def _flaw(alias: str, host: RemoteHost) -> str | None:
    root, default = host.workspace_root, host.default_workspace
    if not _NAME.fullmatch(alias) or alias == AUTO:
        return f"An alias is {_NAME_RULE}, and is not '{AUTO}'."
    if not _DESTINATION.fullmatch(host.ssh_host):
        return "ssh_host must be one destination, such as user@host. Put ports, keys and options in ~/.ssh/config."
    if not all(map(_NAME.fullmatch, filter(None, [host.profile, *host.allowed_profiles]))):
        return f"A profile is {_NAME_RULE}."
    if root and not (_is_plain(root) and _is_absolute(root)):
        return "workspace_root must be an absolute path, with no '..' and no line break."
    if default and not (_is_plain(default) and (not root or _within(root, default))):
        return "default_workspace must lie under workspace_root, with no '..' and no line break."
    return None


def _is_plain(path: str) -> bool:
    return ".." not in PurePosixPath(path).parts and not re.search(r"[\r\n\0]", path) and len(path) <= 4096


def _is_absolute(path: str) -> bool:
    return path.partition("/")[0] in ("", "~")


def _within(root: str, path: str) -> str | None:
    whole = PurePosixPath(path) if _is_absolute(path) else PurePosixPath(root, path)
    return str(whole) if whole.is_relative_to(root) else None


def target(home: Home, alias: str, workspace: str | None = None, profile: str | None = None) -> Target:
    host = settings(home, alias)
    if profile and profile not in (allowed := [*filter(None, [host.profile]), *host.allowed_profiles]):
        hint = suggest(profile, allowed) if allowed else "List it under allowed_profiles in config.yaml."
        raise RefusedError("profile_not_allowed", f"The profile '{profile}' is not allowed on {alias}. {hint}")
    return Target(alias, host, _workspace(alias, host, workspace), profile or host.profile)


def _workspace(alias: str, host: RemoteHost, asked: str | None) -> str | None:
    root = host.workspace_root
    if not root:
        if asked:
            raise RefusedError(
                "invalid_workspace", f"A workspace can be picked only once {alias} has a workspace_root."
            )
        return host.default_workspace
    path = asked or host.default_workspace or root
    if not _is_plain(path) or not (whole := _within(root, path)):
        rule = f"must lie under {root} on {alias}, with no '..' and no line break"
        raise RefusedError("invalid_workspace", f"The workspace {path[:200]!r} {rule}.")
    return whole


def default_alias(home: Home) -> str:
    remote = home.config.remote
    if remote.default_host or len(remote.hosts) == 1:
        return remote.default_host or next(iter(remote.hosts))
    if not remote.hosts:
        raise RefusedError("unknown_host", "No host is set up. Add one under `remote.hosts` in config.yaml.")
    raise RefusedError("unknown_host", f"Name a host ({', '.join(remote.hosts)} or auto), or set remote.default_host.")


def candidates(home: Home, spec: RunSpec) -> list[Target]:
    """Where a run may go: its host; or, for `auto` and `auto:LABEL,…`, each host that has the labels and allows it."""
    alias, _, labels = str(spec.host).partition(":")
    if alias != AUTO:
        if not settings(home, str(spec.host)).enabled:
            raise RefusedError("host_disabled", f"The host {alias} is switched off by `enabled: false` in config.yaml.")
        return [target(home, alias, spec.workdir, spec.persona)]
    wanted = {label.strip() for label in labels.split(",")} - {""}
    lacking = f"No enabled host has the labels {', '.join(sorted(wanted))}." if wanted else "No host is enabled."
    found, refusal = [], RefusedError("unknown_host", f"{lacking} See `nightcrew remote hosts`.")
    for name, host in home.config.remote.hosts.items():
        if host.enabled and wanted <= set(host.labels):
            try:
                found.append(target(home, name, spec.workdir, spec.persona))
            except RefusedError as error:
                refusal = error
    if not found:
        raise refusal
    return found


def cut_to_caps(spec: RunSpec, *hosts: RemoteHost) -> RunSpec:
    """Of several hosts the most generous counts, until one is picked."""
    return spec.but(
        timeout=min(spec.timeout, max(host.task_timeout_seconds for host in hosts)),
        max_iterations=min(spec.max_iterations, max(host.max_turns for host in hosts)),
    )
