"""Scripts for the other machine, and the system's ssh to carry them. A task's text never goes into a script."""

import asyncio
import json
import re
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from nightcrew.backends.base import Output
from nightcrew.external.acp.child import LINE_LIMIT, Child, last_words, started
from nightcrew.external.ssh.errors import LinkError, RemoteError
from nightcrew.external.ssh.hosts import Target
from nightcrew.home import Home

NO_ROOT, OUTSIDE, NO_WORKSPACE, SSH_FAILED = 72, 73, 74, 255
ANSWER_PATIENCE = 60.0  # for a short call, once connected


def path(text: str) -> str:
    """Quoted, but for a leading `~`, which is the home there."""
    first, slash, rest = text.partition("/")
    return f'"$HOME"{shlex.quote(slash + rest)}' if first == "~" else shlex.quote(text)


def in_workspace(target: Target, script: str) -> str:
    """A link can lead out of the root, which only the machine itself can tell."""
    root, steps = target.host.workspace_root, ["unset CDPATH"]
    if root:
        steps.append(f"root=$(cd -- {path(root)} && pwd -P) || exit {NO_ROOT}")
    steps.append(f"cd -- {path(target.workspace or '.')} || exit {NO_WORKSPACE}")
    if root:
        steps.append(f'case "$(pwd -P)/" in "${{root%/}}"/*) ;; *) exit {OUTSIDE} ;; esac')
    return "; ".join([*steps, script])


def argv(target: Target, script: str) -> list[str]:
    host = target.host
    if not (client := shutil.which(Path(host.ssh_binary).expanduser())):
        raise RemoteError("ssh_not_found", f"There is no `{host.ssh_binary}` here. Install OpenSSH, or set ssh_binary.")
    options = ["BatchMode=yes", f"ConnectTimeout={host.connect_timeout_seconds}", "ServerAliveInterval=15"]
    options += ["ServerAliveCountMax=3", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"]
    flags = [word for option in options for word in ("-o", option)]
    return [client, "-T", *flags, host.ssh_host, f"exec sh -c {shlex.quote(script)}"]  # whatever the login shell is


@asynccontextmanager
async def connect(home: Home, target: Target, script: str, stdin: bytes = b"") -> AsyncIterator[Child]:
    command = argv(target, script)
    async with AsyncExitStack() as stack:
        try:
            child = await stack.enter_async_context(started(command, home.env.for_commands()))
        except OSError as error:
            raise RemoteError("ssh_start_failed", f"Cannot start {command[0]}: {error.strerror}.") from None
        child.stdin.write(stdin)
        child.close_input()
        yield child


async def call(home: Home, target: Target, script: str) -> bytes:
    """What a short script prints. Raises RemoteError."""
    printed = Output(LINE_LIMIT)
    async with promptly(target), connect(home, target, script) as child:
        while data := await child.stdout.read(65536):
            printed.feed(data)
        await require_success(target, child)
    return bytes(printed)


@asynccontextmanager
async def promptly(target: Target) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(target.host.connect_timeout_seconds + ANSWER_PATIENCE):
            yield
    except TimeoutError:
        raise LinkError(f"{target.alias} took the connection, and then did not answer.") from None


async def require_success(target: Target, child: Child) -> None:
    if (code := await child.exit_code()) != 0:
        failed = f"The command on {target.alias} exited with status {code}.{last_words(child.stderr)}"
        raise fault(target, code, child.stderr) or RemoteError("remote_start_failed", failed)


async def messages(target: Target, child: Child) -> AsyncIterator[dict[str, Any] | str]:
    """Each line of the output: a JSON object, or else the line as it is, such as a login script's greeting."""
    while True:
        try:
            line = (await child.stdout.readline()).decode(errors="replace")
        except ValueError:
            raise RemoteError("protocol_error", f"{target.alias} sent a line of over {LINE_LIMIT:,} bytes.") from None
        if not line:
            return
        message = None
        with suppress(ValueError, RecursionError):
            message = json.loads(line)
        yield message if isinstance(message, dict) else line.strip()


def fault(target: Target, code: int | None, stderr: str) -> RemoteError | None:
    """What an exit status means, if it is ssh's own or the workspace check's."""
    alias, destination, root = target.alias, target.host.ssh_host, target.host.workspace_root
    if code == NO_ROOT:
        return RemoteError("remote_workspace_missing", f"The workspace_root {root} is no folder on {alias}. Make it.")
    if code == NO_WORKSPACE:
        return RemoteError("remote_workspace_missing", f"The workspace {target.workspace} is no folder on {alias}.")
    if code == OUTSIDE:
        return RemoteError("invalid_workspace", f"On {alias}, a link leads {target.workspace} out of {root}.")
    if code is not None and 0 <= code != SSH_FAILED:
        return None
    if re.search("Host key verification failed|IDENTIFICATION HAS CHANGED", stderr):
        mend = f"Run `ssh {destination}` yourself, and check its fingerprint."
        return RemoteError("host_key_failed", f"The host key of {alias} is unknown or has changed. {mend}")
    if re.search(r"Permission denied \(|Too many authentication failures", stderr):
        mend = f"`ssh {destination}` must work with no prompt: use a key or an ssh agent."
        return RemoteError("ssh_auth_failed", f"{alias} refused the login. {mend}")
    return LinkError(f"The connection to {alias} ({destination}) failed.{last_words(stderr)}")
