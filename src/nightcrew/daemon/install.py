"""Having the system keep the daemon running: a systemd user unit, or a launchd agent on macOS."""

import os
import plistlib
import shlex
import sys
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from nightcrew.config.environment import PROVIDER_KEYS
from nightcrew.config.fields import VARIABLE
from nightcrew.home import Home
from nightcrew.runs import owners
from nightcrew.system import STOP_SECONDS, Service, inherited, name_for, run, systemd
from nightcrew.text import replace_file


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
        change.warnings.append(run(service.enable) or again)
    elif fault := run(service.enable + service.start):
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
    fault = run(service.disable)
    service.path.unlink()
    return Change(str(service.path), done=True, warnings=[fault] if fault else [])


def _service(home: Home) -> Service:
    """Each home has a service of its own."""
    command = [sys.executable, "-m", "nightcrew", "--home", str(home.path), "daemon", "run", "--quiet"]
    name, environment = name_for(home.path), inherited(command)
    if sys.platform == "darwin":
        return _launchd(name, command, environment, home.path / "logs" / "stderr.log")
    return systemd(f"{name}.service", command, environment)


def _launchd(name: str, command: list[str], environment: dict[str, str], errors: Path) -> Service:
    label, domain = f"{name}.daemon", f"gui/{os.getuid()}"
    agent = {
        "Label": label,
        "ProgramArguments": command,
        "EnvironmentVariables": environment,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ProcessType": "Interactive",  # any other has its CPU and disk throttled
        "ExitTimeOut": STOP_SECONDS,
        "StandardErrorPath": str(errors),
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"
    # launchd reads the file only when it loads it, and refuses to load one that is loaded.
    # `bootout` returns while it still is.
    unload = 'launchctl bootout "$1/$2"; while launchctl print "$1/$2"; do sleep 0.5; done'
    reload = f'({unload}) >/dev/null 2>&1; launchctl bootstrap "$1" "$3"'
    return Service(
        path,
        plistlib.dumps(agent).decode(),
        enable=[["launchctl", "enable", f"{domain}/{label}"]],
        start=[["/bin/sh", "-c", reload, "sh", domain, label, str(path)]],
        disable=[["launchctl", "bootout", f"{domain}/{label}"]],
        logout_warning="The service stops when you log out, and starts again when you log in.",
    )


def _typed(commands: list[list[str]]) -> str:
    return " && ".join(map(shlex.join, commands))


def _set_only_in_this_shell(home: Home) -> list[str]:
    from dotenv import dotenv_values

    config, dotenv = home.texts
    wanted = {*VARIABLE.findall(config), *(name for names in PROVIDER_KEYS.values() for name in names)}
    saved = {name for name, value in dotenv_values(stream=StringIO(dotenv)).items() if value}
    return sorted(wanted & os.environ.keys() - saved - {"HOME", "PATH", "USER"})
