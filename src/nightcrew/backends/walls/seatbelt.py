"""Walls of macOS's sandbox-exec. In a profile, the last rule that matches decides."""

import json
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from nightcrew.backends.walls.plan import Plan, Walls

_BASE = """(version 1) (deny default) (allow process-exec process-fork sysctl-read file-read* ipc-posix-sem)
(allow signal process-info* (target same-sandbox)) (deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow file-write-data (literal "/dev/null") (subpath "/dev/fd"))"""


@cache
def works() -> bool:
    """No test runs sandbox-exec, so check here that it lets a command run and refuses it a hidden file."""
    this = Path(__file__).resolve()
    plan = Plan(Walls(this.parent), [], [this], [], this.parent)
    trial = [*command(plan, Path("/var/empty"), []), "sh", "-c", '! cat "$0"', str(this)]
    return Path(trial[0]).exists() and subprocess.run(trial, capture_output=True).returncode == 0


def command(plan: Plan, scratch: Path, ports: Sequence[int]) -> list[str]:
    rules = [_BASE, *_each("allow file-write*", plan.writable), *_each("deny file-write*", [plan.state])]
    rules += _each("allow file-write*", [scratch])
    rules.append(r'(deny file-write* (regex #"/\.git/(hooks(/|$)|config$)"))')
    rules += [*_each("deny file-read-data file-write*", plan.hidden), *_each("allow file-read-data", plan.walls.read)]
    rules += [f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in ports]
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(rules)]


def _each(rule: str, paths: Iterable[Path]) -> list[str]:
    return [f"({rule} (subpath {json.dumps(str(path), ensure_ascii=False)}))" for path in paths]
