"""Which private paths a call would read, as far as that can be seen before it runs."""

import asyncio
import glob
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from pathlib import Path

from nightcrew.backends import shell
from nightcrew.backends.base import backend_of
from nightcrew.backends.walls import private
from nightcrew.backends.walls.plan import Surveyor
from nightcrew.policy import paths, programs
from nightcrew.policy.acts import HOLE, MANY, Act, Command, FileUse, tokens
from nightcrew.runs.session import Session

MOST_MATCHES = 2000
_ANOTHER_PROCESS = re.compile(r"/+(proc/.*/(cwd|root|fd|map_files)|dev/fd)(/|$)")
_HIDDEN_FILES = "find -L \"$@\" \\( -name .git -o -name node_modules \\) -prune -o -path '*/.*' -print 2>/dev/null"


@dataclass
class Exposure:
    named: dict[str, str] = field(default_factory=dict)  # each private path that it names, and the word that does
    below: list[str] = field(default_factory=list)  # those in folders that it reads through
    unseen: bool = False  # it reads what cannot be known beforehand
    too_wide: bool = False  # it reads through more folders than are searched
    search: list[Path] = field(default_factory=list)  # where walls should look for .env files


@dataclass
class _Reads:
    files: list[str] = field(default_factory=list)
    trees: list[str] = field(default_factory=list)
    moves: list[str] = field(default_factory=list)  # where `cd` and `git -C` go
    history: bool = False
    unseen: bool = False


def _reads_of(acts: Sequence[Act], contained: bool) -> _Reads:
    reads = _Reads()
    for act in acts:
        if isinstance(act, FileUse) and not act.operand and not (act.in_shell and act.changes):
            reads.files += [] if act.tool == "write_file" else [act.subject]
        elif isinstance(act, Command) and act.words:
            program, *arguments = act.words
            if program in ("cd", "pushd"):
                reads.moves += [word for word in arguments if word[:1] != "-"] or ["~"]
                reads.unseen |= "-" in arguments
            if program == "git":
                reads.moves += [arguments[at + 1] for at, word in enumerate(arguments[:-1]) if word == "-C"]
                reads.history |= contained or (not act.changes and programs.shows_history(arguments))
            if contained and program in ("cp", "source", "."):  # else they take a placeholder without a word
                operands = [word for word in arguments if word[:1] != "-"]
                reads.files += operands[:-1] if program == "cp" else operands[:1]
            if programs.only_reads(program, arguments):
                files, trees, unseen = programs.contents_read(program, arguments)
                reads.files, reads.trees, reads.unseen = reads.files + files, reads.trees + trees, reads.unseen | unseen
    return reads


async def of(session: Session, acts: Sequence[Act], line: str, surveyor: Surveyor | None, contained: bool) -> Exposure:
    """With a `surveyor` it runs on this machine. `contained` says that it may change things inside walls."""
    reads = _reads_of(acts, contained)
    if not (reads.files or reads.trees or reads.history or reads.unseen or contained):
        return Exposure()
    # A word with a hole is a glob, unless the line has other ways to make words.
    only_globs = not re.search(r"[$`{\[]|xargs|-exec|-ok", line)
    words = [*reads.files, *reads.trees, *reads.moves]
    reads.unseen |= any(HOLE in word for word in (reads.moves if only_globs else words))
    if surveyor:
        return await asyncio.to_thread(_here, session, surveyor, reads, line, only_globs, contained)
    return await _there(session, reads)


def _here(
    session: Session, surveyor: Surveyor, reads: _Reads, line: str, only_globs: bool, contained: bool
) -> Exposure:
    found, stores = Exposure(unseen=reads.unseen), private.stores(session.home.path)
    workdir, moves = str(session.spec.local_path(session.spec.workdir)), [*map(posixpath.expanduser, reads.moves)]
    starts = {*accumulate(moves, posixpath.join, initial=workdir), *(posixpath.join(workdir, to) for to in moves)}
    starts = {start for start in starts if HOLE not in start}

    def existing(word: str) -> list[str]:
        spelt = {posixpath.join(start, each) for start in starts for each in (word, _expanded(word))}
        if HOLE not in word:
            return [path for path in spelt if os.path.lexists(path) or _ANOTHER_PROCESS.match(path)]
        patterns = [glob.escape(path).replace(MANY, "*") for path in spelt if only_globs]
        matches = [path for pattern in patterns for path in islice(glob.iglob(pattern), MOST_MATCHES)]  # noqa: PTH207
        found.unseen |= len(matches) >= MOST_MATCHES
        return matches

    for word in (*reads.files, *reads.trees):
        for path in existing(word):
            real = Path(os.path.realpath(path))
            known = private.within(real, stores) or _ANOTHER_PROCESS.match(posixpath.normpath(path))
            if known or ((private.by_name(str(real)) or private.is_dotenv(Path(path).name)) and not _is_venv(real)):
                found.named[str(real)] = word
            found.unseen |= str(real).startswith("/dev/") and real.is_block_device()
    trees = [Path(path).resolve() for word in reads.trees for path in existing(word) if os.path.isdir(path)]  # noqa: PTH112
    below = private.search(trees)
    found.below = [str(path) for path in (*below.private, *(store for store in stores if private.within(store, trees)))]
    found.too_wide, found.search = not below.complete, trees
    found.unseen |= any(tree.parts[1:2] in ((), ("proc",)) for tree in trees)
    if reads.unseen or contained:
        found.search = list(dict.fromkeys([*trees, *_mentioned(line, starts)]))
    for start in starts if reads.history else ():
        found.named |= {str(store): "git" for store in surveyor.histories(Path(start).resolve())}
    return found


def _expanded(word: str) -> str:
    head, slash, rest = word.partition("/")
    return word if HOLE in head else posixpath.expanduser(head) + slash + rest


def _is_venv(path: Path) -> bool:
    return private.is_dotenv(path.name) and path.is_dir()


def _mentioned(line: str, starts: set[str]) -> list[Path]:
    """The folders that a line speaks of, though it may not be readable as shell."""
    found = {Path(start) for start in starts}
    for word in {*tokens(re.sub(r"\$\{?HOME\b\}?", "~", line))} - {"/", "//"}:
        fixed = re.sub(r"[^/]*[*?${].*", "", word)
        for start in starts if "/" in word or word in ("..", "~") else ():
            path = posixpath.join(start, _expanded(fixed))
            found.add(Path(posixpath.dirname(path) if private.is_dotenv(posixpath.basename(path)) else path))
    return [path.resolve() for path in found if os.path.isdir(path)]  # noqa: PTH112


async def _there(session: Session, reads: _Reads) -> Exposure:
    """On another backend a glob counts as all of the folder that it starts in."""
    found, starts = Exposure(unseen=reads.unseen), {".", *accumulate(reads.moves, posixpath.join), *reads.moves}

    def spellings(words: Sequence[str]) -> dict[str, str]:
        fixed = {re.sub(f"(?s)[^/]*{HOLE}.*", "", word) or ".": word for word in words}
        return {
            path if path[0] == "~" or start == "." else posixpath.join(start, path): word
            for path, word in fixed.items()
            for start in starts
        }

    files, trees = spellings(reads.files), spellings([*reads.trees, *(word for word in reads.files if HOLE in word)])
    real = await paths.resolve(session, [*files, *trees, *(starts if reads.history else ())])
    for path, word in (files | trees).items():
        if private.by_name(real.get(path, path)) or private.by_name(path) or _ANOTHER_PROCESS.match(path):
            found.named[real.get(path, path)] = word
    if folders := [real[path] for path in trees if path in real]:
        listed = await _lines(session, _HIDDEN_FILES, folders)
        found.below, found.unseen = [*filter(private.by_name, listed or ())], found.unseen or listed is None
    if reads.history:
        stores = await _lines(session, private.HISTORY, [real[start] for start in starts if start in real])
        found.named |= dict.fromkeys(stores or (), "git")
    return found


async def _lines(session: Session, script: str, arguments: Sequence[str]) -> list[str] | None:
    if not session.spec.backend:  # an agent on another host, whose files we cannot look at
        return None
    done = await shell.own_script(backend_of(session), script, *arguments)
    return None if done.exit_code is None or done.stdout.cut else str(done.stdout).splitlines()
