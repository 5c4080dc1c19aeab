"""Services of the user's own that the system keeps running."""

import getpass
import hashlib
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from nightcrew.errors import UsageError
from nightcrew.text import one_line

STOP_SECONDS = 120
LINGERING = Path("/var/lib/systemd/linger")
_UNIT = """\
[Unit]
Description=nightcrew
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Environment={environment}
Restart=on-failure
RestartSec=10
# Only the main process gets SIGTERM, so that the commands in flight can finish.
KillMode=mixed
TimeoutStopSec={stop}
# A command that runs out of memory must not take the daemon along.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


@dataclass(frozen=True)
class Service:
    path: Path
    text: str
    enable: list[list[str]]  # from the next login on
    start: list[list[str]]
    disable: list[list[str]]
    logout_warning: str | None


def name_for(home: Path) -> str:
    usual = home.resolve() == (Path.home() / ".nightcrew").resolve()
    return "nightcrew" if usual else f"nightcrew-{hashlib.sha256(bytes(home.resolve())).hexdigest()[:8]}"


def inherited(command: list[str]) -> dict[str, str]:
    """The variables that this command is given as a service."""
    # A service manager's own PATH lacks ~/bin, Homebrew and every version manager.
    environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH", "LANG", "TZ") if key in os.environ}
    if not all(text.isprintable() for text in (*command, *environment.values())):
        raise UsageError("PATH or the home's path holds a control character, which a service file cannot. Remove it.")
    return environment


def systemd(name: str, command: list[str], environment: dict[str, str]) -> Service:
    def quoted(word: str) -> str:
        return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'

    text = _UNIT.format(
        command=" ".join(map(quoted, [command[0], *(word.replace("$", "$$") for word in command[1:])])),
        environment=" ".join(quoted(f"{key}={value}") for key, value in environment.items()),
        stop=STOP_SECONDS,
    )
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"
    control, user = ["systemctl", "--user"], getpass.getuser()
    warning = f"The service stops when you log out. To keep it running: loginctl enable-linger {user}"
    return Service(
        folder / name,
        text,
        enable=[[*control, "daemon-reload"], [*control, "enable", name]],
        start=[[*control, "restart", name]],
        disable=[[*control, "disable", "--now", name]],
        logout_warning=None if (LINGERING / user).exists() else warning,
    )


def run(commands: list[list[str]]) -> str | None:
    """What went wrong, if anything did."""
    for command in commands:
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=STOP_SECONDS + 30
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"`{shlex.join(command)}` failed: {error}."
        if done.returncode:
            return f"`{shlex.join(command)}` failed: {one_line(done.stderr, 200).rstrip('.')}."
    return None
