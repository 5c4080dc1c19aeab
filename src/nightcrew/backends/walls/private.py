"""Private paths: keys and logins. Some lie in known places, and `.env` files have to be looked for."""

import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_IN_A_HOME = """.ssh .aws .azure .gnupg .netrc .kube .docker .git-credentials .npmrc .pypirc .pgpass .my.cnf .s3cfg
.boto .vault-token .password-store .oci .modal.toml .hermes .openclaw .nanobot .codex/auth.json
.claude/.credentials.json .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
.gradle/gradle.properties .terraform.d/credentials.tfrc.json .cache/huggingface/token .bash_history .zsh_history
.mozilla .thunderbird .pki .config/gh .config/glab-cli .config/hub .config/gcloud .config/doctl .config/rclone
.config/op .config/sops .config/git/credentials .config/containers/auth.json .config/google-chrome .config/chromium
.config/BraveSoftware .config/microsoft-edge .config/vivaldi .config/opera .config/mozilla .local/share/keyrings
.local/share/kwalletd .local/share/opencode/auth.json snap/firefox snap/chromium Library/Keychains Library/Cookies
Library/Safari"""
_OF_MAC_APPS = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge")
IN_A_HOME = (*_IN_A_HOME.split(), *(f"Library/Application Support/{name}" for name in _OF_MAC_APPS))
_OF_THE_SYSTEM: tuple[str, ...] = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssl/private", "/run/secrets")
_OF_THE_SYSTEM += tuple(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("rsa", "ecdsa", "ed25519"))
_OF_NIGHTCREW: tuple[str, ...] = ("config.yaml", ".env", "server.token", "agents", "places", "checkpoints")
_OF_NIGHTCREW += tuple(f"nightcrew.db{end}" for end in ("", "-wal", "-shm", "-journal"))
_TEMPLATES = ("example", "sample", "template", "dist", "defaults")
_DOTENV = re.compile(rf"(?i)\.envrc|\.env(?!.*\.({'|'.join(_TEMPLATES)})$)(\..+)?")
_BY_NAME = re.compile(
    rf"(?i)(^|/)({'|'.join(map(re.escape, IN_A_HOME))}|\.nightcrew/({'|'.join(_OF_NIGHTCREW)}))(/|$)"
    r"|^/proc/.*/(environ|mem)$|^/proc/kcore$"
)
# Others' code and caches: large, and no place for a user's keys.
_PASSED_OVER = {".git", "node_modules", "site-packages", "__pycache__", ".cache", "Library"}
_NO_FILES = {"/proc", "/sys", "/dev"}
MOST_FOLDERS = 20_000
_PATHSPEC = " ".join(
    [*(f"':(top,glob)**/{name}'" for name in (".env", ".env.*", ".envrc"))]
    + [f"':(top,glob,exclude)**/.env*.{end}'" for end in _TEMPLATES]
)
# Prints the object store of each folder's repository, if a .env file was ever added to it.
HISTORY = f"""git() {{ command git -c core.fsmonitor=false -c safe.directory='*' -C "$folder" "$@" 2>/dev/null; }}
for folder; do
  found=$(git ls-files -- {_PATHSPEC}; git rev-list -1 --all --reflog --full-history -- {_PATHSPEC})
  [ -z "$found" ] || git rev-parse --path-format=absolute --git-path objects
done"""


def is_dotenv(name: str) -> bool:
    return bool(_DOTENV.fullmatch(name))


def by_name(path: str) -> bool:
    """Whether a path is private on any machine, and in anyone's home."""
    return is_dotenv(path.rpartition("/")[2]) or bool(_BY_NAME.search(path))


def stores(state: Path) -> list[Path]:
    """Those of the known places that exist here, with links followed. `state` is nightcrew's home."""
    home = os.path.expanduser("~")  # noqa: PTH111
    known = [*(f"{home}/{name}" for name in IN_A_HOME), *(f"{state}/{name}" for name in _OF_NIGHTCREW), *_OF_THE_SYSTEM]
    return [Path(os.path.realpath(path)) for path in known if os.access(path, os.R_OK)]


def within(path: Path, folders: Iterable[Path]) -> bool:
    return any(f"{path}/".startswith(f"{folder}".rstrip("/") + "/") for folder in folders)


@dataclass
class Found:
    private: set[Path] = field(default_factory=set)
    repositories: set[Path] = field(default_factory=set)  # each one's `.git`
    complete: bool = True


_listings: dict[str, tuple[int, list[str], list[str]]] = {}


def search(folders: Iterable[Path], depth: int = 1000) -> Found:
    """What is private below these folders, nearest first. It gives up after MOST_FOLDERS."""
    found, queue = Found(), deque((str(folder), depth) for folder in folders)
    for _ in range(MOST_FOLDERS):
        if not queue:
            break
        folder, left = queue.popleft()
        inner, notable = _listing(folder)
        for path in notable:
            if path.endswith("/.git"):
                found.repositories.add(Path(path))
            else:
                found.private.add(Path(os.path.realpath(path)))
        queue.extend((path, left - 1) for path in inner if left)
    found.complete = not queue
    return found


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """The folders to go on into, and what is private or a `.git`. A folder is read again only when it has changed."""
    inner: list[str] = []
    notable: list[str] = []
    with suppress(OSError):
        changed = os.stat(folder).st_ctime_ns  # noqa: PTH116
        if (known := _listings.get(folder)) and known[0] == changed:
            return known[1:]
        for entry in os.scandir(folder):
            if is_dotenv(entry.name) and entry.is_dir():  # a virtualenv
                continue
            dotted = entry.name[0] == "." or "/." in folder
            linked = entry.is_symlink() and by_name(os.path.realpath(entry.path)) and entry.is_file()
            if entry.name == ".git" or (dotted and by_name(entry.path)) or linked:
                notable.append(entry.path)
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _PASSED_OVER and entry.path not in _NO_FILES:
                inner.append(entry.path)
        if len(_listings) > 2 * MOST_FOLDERS:
            _listings.clear()
        if time.time_ns() - changed > 2e9:  # a change within the same tick of the disk's clock would go unseen
            _listings[folder] = changed, inner, notable
    return inner, notable


def histories(folder: Path) -> list[Path]:
    if not any(os.path.lexists(above / ".git") for above in (folder, *folder.parents)):
        return []
    done = subprocess.run(["sh", "-c", HISTORY, "sh", folder], capture_output=True, stdin=subprocess.DEVNULL)
    return [Path(os.fsdecode(line)).resolve() for line in done.stdout.splitlines()]
