"""Shell lines, background commands and files, on any backend that has a POSIX shell.

Commands and paths are passed as arguments and contents on stdin, so none of them is ever read as script.
"""

from dataclasses import dataclass
from io import BytesIO

from nightcrew.backends.base import OUTPUT_LIMIT, Backend, Completed
from nightcrew.errors import NightcrewError
from nightcrew.units import format_duration

COMMAND_TIMEOUT = 120.0
COMMAND_LIMIT = 60_000
KEPT_OUTPUT = 52_000_000  # of each stream of a model's command; past it the middle is lost
FILE_LIMIT = 10_000_000
PIECE_BYTES = 4 * 2**20
SAMPLE_BYTES = 100_000

_SHELL = "shell=$(command -v bash || echo sh)"
_RUN = 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"'
# The output fills a first file, then goes round two more, so a command that prints for ever cannot fill the disk.
_START = f"""{_SHELL}; log="$NIGHTCREW_SCRATCH/$2"
(umask 077; mkdir -p "$NIGHTCREW_SCRATCH") && : >"$log.1" && : >"$log.3" || exit
{{ "$shell" -c "$1" 2>&1; echo $? >"$log.exit"; }} </dev/null 2>/dev/null | {{
  while dd bs=16384 count=64 of="$log.3"; [ -s "$log.3" ]; do
    [ -e "$log.2" ] && printf '\\n[… output left out …]\\n' >"$log.1gap"
    if [ $(wc -c <"$log.1") -lt {KEPT_OUTPUT} ]; then cat "$log.3" >>"$log.1"; else mv "$log.3" "$log.2"; fi
  done; : >"$log.end"
}} >/dev/null 2>&1 &"""
_STATUS = """log="$NIGHTCREW_SCRATCH/$1"; [ -e "$log.3" ] || [ -e "$log.1" ] || exit 1
waited=0; while [ ! -e "$log.end" ] && [ $waited -lt "$2" ]; do sleep 0.1; waited=$((waited + 1)); done
cat "$log.exit" >&2 2>/dev/null; cat "$log.1" "$log.1gap" "$log.2" "$log.3" 2>/dev/null; exit 0"""
PATH = 'case $1 in "~") path=$HOME;; "~/"*) path=$HOME/${1#??};; /*) path=$1;; *) path=./$1;; esac'
_IS_FILE = """[ -d "$path" ] && { echo "It is a folder. It holds:"; ls -Ap "$path"; exit 1; } >&2
[ -e "$path" ] || { echo "There is no such file." >&2; exit 2; }
[ -f "$path" ] || { echo "It is not a regular file." >&2; exit 1; }"""
_IS_WITHIN_LIMIT = f"""{PATH}\n{_IS_FILE}
[ -z "$(find -L "$path" -size "+$2c" 2>/dev/null)" ] || {{ printf %s "It is larger than $3 bytes." >&2; exit 3; }}"""
_READ = f'{_IS_WITHIN_LIMIT}\nexec head -c "$2" "$path"'
_READ_PIECE = f'{_IS_WITHIN_LIMIT}\nexec dd bs={PIECE_BYTES} skip="$4" count=1 <"$path"'
_READ_FOREIGN = f"""{PATH}; export LC_ALL=C; grep -a "$(printf '[\\200-\\377]')" "$path" | head -c "$2\""""
_READ_LINES = f'{PATH}\n{_IS_FILE}\ntail -n "+$2" "$path" | head -n "$3" | head -c "$4"; [ -r "$path" ]'
# The whole text arrives before the file is touched, so a broken connection leaves the old one.
_WRITE = f"""{PATH}; draft="$NIGHTCREW_SCRATCH/draft.$$"; trap 'rm -f "$draft"' EXIT
(umask 077; mkdir -p "$NIGHTCREW_SCRATCH") && cat >"$draft" && [ $(wc -c <"$draft") -eq "$2" ] &&
mkdir -p "${{path%/*}}/" && cat "$draft" >"$path\""""


class FileError(NightcrewError):
    """A file cannot be read or written."""


class MissingFileError(FileError):
    pass


class LargeFileError(FileError):
    pass


@dataclass(frozen=True)
class Background:
    exit_code: int | None  # None while it runs
    output: str


async def run(
    backend: Backend,
    command: str,
    *,
    tag: str,
    timeout: float = COMMAND_TIMEOUT,
    stdin: str = "",
    limit: int = OUTPUT_LIMIT,
    setup: str = "",
) -> Completed:
    """Run a line in bash, or in sh where there is no bash. `setup` is script of our own that comes first."""
    argv = _script(f"{setup}\n{_RUN}".lstrip(), _checked(command))
    return await backend.execute(argv, tag=tag, timeout=timeout, stdin=stdin.encode(), limit=limit)


def report(done: Completed, timeout: float) -> str:
    """A command's result in words, for a model or a person."""
    lines = [str(done.stdout).rstrip("\n"), f"[stderr]\n{str(done.stderr).rstrip()}" if done.stderr.size else ""]
    if done.exit_code is None:
        lines.append(f"[killed at its time limit of {format_duration(timeout)}; it may have taken effect in part]")
    elif done.exit_code or not any(lines):
        lines.append(f"[exit code {done.exit_code}]")
    return "\n".join(filter(None, lines))


async def start(backend: Backend, command: str, *, tag: str) -> None:
    """Start a command whose output and exit code `status` finds by the tag, even after the worker has changed."""
    done = await backend.execute(_script(_START, _checked(command), tag), tag=tag, timeout=COMMAND_TIMEOUT)
    if done.exit_code != 0:
        raise NightcrewError(f"The command did not start: {report(done, COMMAND_TIMEOUT)}")


async def status(backend: Backend, tag: str, *, wait: float) -> Background | None:
    """None if no command has that tag."""
    argv = _script(_STATUS, tag, round(wait * 10))
    done = await backend.execute(argv, tag=f"{tag}.status", timeout=wait + COMMAND_TIMEOUT, limit=KEPT_OUTPUT)
    if done.exit_code != 0:
        return None
    exit_code = str(done.stderr).strip()
    return Background(int(exit_code) if exit_code.isdigit() else None, str(done.stdout))


async def read(backend: Backend, path: str, limit: int = FILE_LIMIT) -> bytes:
    data = await _on_file(backend, "read", _script(_READ, path, limit + 1, f"{limit:,}"), limit=limit + 2)
    if len(data) > limit:
        raise LargeFileError(f"Cannot read {path}: It is larger than {limit:,} bytes.")
    return data


async def read_large(backend: Backend, path: str, limit: int) -> bytes:
    """In pieces, since a program's output is held several times over on its way here."""
    data = BytesIO()
    while data.tell() % PIECE_BYTES == 0:
        argv = _script(_READ_PIECE, path, limit, f"{limit:,}", data.tell() // PIECE_BYTES)
        if not data.write(await _on_file(backend, "read", argv, limit=PIECE_BYTES)):
            break
        if data.tell() > limit:
            raise LargeFileError(f"Cannot read {path}: It is larger than {limit:,} bytes.")
    return data.getvalue()


async def read_lines(backend: Backend, path: str, first: int, count: int, limit: int) -> bytes:
    """At most `limit` bytes of those lines, from a file of any size."""
    return await _on_file(backend, "read", _script(_READ_LINES, path, first, count, limit), limit=limit + 1)


async def read_foreign_lines(backend: Backend, path: str) -> bytes:
    """The first lines that are not plain ASCII, which tell the encoding of a file of any size."""
    return await _on_file(backend, "read", _script(_READ_FOREIGN, path, SAMPLE_BYTES), limit=SAMPLE_BYTES + 2)


async def write(backend: Backend, path: str, data: bytes) -> None:
    await _on_file(backend, "write", _script(_WRITE, path, len(data)), stdin=data)


async def own_script(backend: Backend, script: str, *arguments: str, stdin: bytes = b"") -> Completed:
    """Run a script of our own, inside the walls that file tools have."""
    argv = _script(script, *arguments)
    return await backend.execute(argv, tag="file", timeout=COMMAND_TIMEOUT, stdin=stdin, limit=FILE_LIMIT)


async def _on_file(
    backend: Backend, verb: str, argv: list[str], stdin: bytes = b"", limit: int = OUTPUT_LIMIT
) -> bytes:
    done = await backend.execute(argv, tag="file", timeout=COMMAND_TIMEOUT, stdin=stdin, limit=limit)
    if done.exit_code != 0:
        fault = {("read", 2): MissingFileError, ("read", 3): LargeFileError}.get((verb, done.exit_code or 0), FileError)
        raise fault(f"Cannot {verb} {argv[4]}: {str(done.stderr).strip() or 'It did not finish.'}")
    return bytes(done.stdout)


def _script(script: str, *arguments: object) -> list[str]:
    return ["sh", "-c", script, "sh", *map(str, arguments)]


def _checked(command: str) -> str:
    if len(command.encode()) > COMMAND_LIMIT:
        raise NightcrewError(f"The command is longer than {COMMAND_LIMIT:,} bytes. Put it in a file, and run that.")
    return command
