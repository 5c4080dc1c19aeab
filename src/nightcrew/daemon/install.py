"""Having the system keep the daemon running: a systemd user unit, or a launchd agent on macOS."""

import getpass
import hashlib
import os
import plistlib
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from nightcrew.config.environment import PROVIDER_KEYS
from nightcrew.config.fields import VARIABLE
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.text import one_line, read_text, replace_file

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
# Only the daemon gets SIGTERM, so that the commands in flight can finish.
KillMode=mixed
TimeoutStopSec={stop}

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


@dataclass
class Change:
    path: str
    done: bool  # the service was started, or removed
    warnings: list[str] = field(default_factory=list)


def install(home: Home, *, start: bool = True) -> Change:
    service = _service(home)
    (home.path / "logs").mkdir(exist_ok=True)
    replace_file(service.path, service.text)
    change = Change(str(service.path), done=False)
    if not start:
        change.warnings.append(f"It is not enabled yet. To start it: {_typed(service.enable + service.start)}")
    elif owners.daemon_runs(home):
        again = "A daemon runs already. To hand over now, run `nightcrew daemon stop` and install again."
        change.warnings.append(_run(service.enable) or again)
    elif fault := _run(service.enable + service.start):
        change.warnings.append(f"{fault} Until that works, use `nightcrew daemon start`.")
    else:
        change.done = True
    if service.logout_warning:
        change.warnings.append(service.logout_warning)
    if unseen := _set_only_in_this_shell(home):
        change.warnings.append(f"The service will not see {', '.join(unseen)}. Put each in {home.path / '.env'}.")
    return change


def uninstall(home: Home) -> Change:
    service = _service(home)
    if not service.path.exists():
        return Change(str(service.path), done=False)
    fault = _run(service.disable)
    service.path.unlink()
    return Change(str(service.path), done=True, warnings=[fault] if fault else [])


def _service(home: Home) -> Service:
    """Each home has a service of its own."""
    usual = home.path.resolve() == (Path.home() / ".nightcrew").resolve()
    name = "nightcrew" if usual else f"nightcrew-{hashlib.sha256(bytes(home.path.resolve())).hexdigest()[:8]}"
    command = [sys.executable, "-m", "nightcrew", "--home", str(home.path), "daemon", "run", "--quiet"]
    # A service manager's own PATH lacks ~/bin, Homebrew and every version manager.
    environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH", "LANG", "TZ") if key in os.environ}
    if not all(text.isprintable() for text in (*command, *environment.values())):
        raise UsageError("PATH or the home's path holds a control character, which a service file cannot. Remove it.")
    if sys.platform == "darwin":
        return _launchd(name, command, environment, home.path / "logs" / "stderr.log")
    return _systemd(f"{name}.service", command, environment)


def _systemd(name: str, command: list[str], environment: dict[str, str]) -> Service:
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


def _launchd(name: str, command: list[str], environment: dict[str, str], errors: Path) -> Service:
    label, domain = f"{name}.daemon", f"gui/{os.getuid()}"
    agent = {
        "Label": label,
        "ProgramArguments": command,
        "EnvironmentVariables": environment,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": STOP_SECONDS,
        "StandardErrorPath": str(errors),
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
    # launchd reads the file only when it loads it, and refuses to load one that is loaded.
    reload = 'launchctl bootout "$1/$2" 2>/dev/null; launchctl bootstrap "$1" "$3"'
    return Service(
        path,
        plistlib.dumps(agent).decode(),
        enable=[["launchctl", "enable", f"{domain}/{label}"]],
        start=[["/bin/sh", "-c", reload, "sh", domain, label, str(path)]],
        disable=[["launchctl", "bootout", f"{domain}/{label}"]],
        logout_warning="The service stops when you log out, and starts again when you log in.",
    )


def _run(commands: list[list[str]]) -> str | None:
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


def _typed(commands: list[list[str]]) -> str:
    return " && ".join(map(shlex.join, commands))


def _set_only_in_this_shell(home: Home) -> list[str]:
    from dotenv import dotenv_values

    config, dotenv = (
        read_text(path) if path.exists() else "" for path in (home.path / "config.yaml", home.path / ".env")
    )
    wanted = {*VARIABLE.findall(config), *(name for names in PROVIDER_KEYS.values() for name in names)}
    saved = {name for name, value in dotenv_values(stream=StringIO(dotenv)).items() if value}
    return sorted(wanted & os.environ.keys() - saved - {"HOME", "PATH", "USER"})
