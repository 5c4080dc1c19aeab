"""What a shell line does: each command in it, each command behind those, and each file that they name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nightcrew.policy import programs, syntax
from nightcrew.policy.acts import HOLE, READ, SHELL, WRITES, Act, Command, FileUse

DEEPEST = 12
_PROGRAM = re.compile(r"[\w./~+:][\w./~+:@-]*|\[\[?")
_SYSTEM_FOLDER = re.compile(r"^/(usr/)?bin/(?=[^/]+$)")
_NO_FILE = re.compile(r"/dev/(null|stdin|stdout|stderr|zero|u?random)")
_NAMES_NO_FILE = ("echo", "printf", "cd", "sleep", "seq", "tr", "which", "type", "command", "date", "set", "exit")


def acts_of(line: str) -> list[Act]:
    acts = list(_line(line, 0))
    if any(isinstance(act, Command) and act.words and act.words[0] in ("cd", "pushd", "popd") for act in acts):
        for act in acts:
            if isinstance(act, FileUse) and not act.subject.startswith(("/", "~/")):
                act.unsure = True
    return acts


def _unread(text: str) -> Command:
    return Command(SHELL, text, changes=True, opaque=True, typed=text)


def _line(text: str, depth: int) -> Iterator[Act]:
    line = syntax.read(text)
    yield from map(_unread, line.unread)
    for words, typed in line.commands:
        yield from _command(words, typed, depth)
    for assignment, exported in line.assignments:
        yield from _assignment(assignment, exported)
    for path, written, typed in line.redirects:
        if path.startswith(("/dev/tcp/", "/dev/udp/")):
            yield _unread(path)
        elif not _NO_FILE.fullmatch(path):
            yield _file(path, written, typed)


def _file(path: str, written: bool, typed: str) -> FileUse:
    # Whether ~ is a home depends on its quotes, and /proc/self is another process here than there.
    unsure = HOLE in path or (path[:1] == "~" and not typed.startswith("~/")) or path.startswith(("/proc/", "/dev/"))
    return FileUse(WRITES[0] if written else READ, path, written, typed=typed, in_shell=True, unsure=unsure)


def _assignment(text: str, exported: bool) -> Iterator[Act]:
    name = text.partition("=")[0]
    if not programs.is_harmless_variable(name, exported):
        yield Command(SHELL, text, changes=True, opaque=programs.steers_the_shell(name), words=[text])


def _command(words: Sequence[str], typed: str, depth: int) -> Iterator[Act]:
    program, arguments = _SYSTEM_FOLDER.sub("", words[0]), words[1:]
    if depth > DEEPEST or not _PROGRAM.fullmatch(program):
        yield _unread(typed)
        return
    itself = Command(SHELL, " ".join([program, *arguments]), changes=False, typed=typed, words=[program, *arguments])
    if programs.only_reads(program, arguments):
        yield itself
        if program not in _NAMES_NO_FILE:
            operands = (word for word in arguments if word and not word.startswith("-"))
            yield from (replace(_file(word, False, word), operand=True) for word in operands)
        return
    name = posixpath.basename(program)
    behind = list(_behind(name, arguments, typed, depth + 1))
    if behind and name == program and name not in (*programs.RAISES_RIGHTS, "find"):
        yield from (itself, *behind)
    else:
        # A rule that allows `sudo make` allows that `make`, but one that restricts `make` is still heard.
        hides = (not behind or name == "find") and programs.hides_commands(name, arguments)
        yield replace(itself, changes=True, opaque=hides or any(act.opaque for act in behind))
        yield from (replace(act, changes=False, opaque=False) if isinstance(act, Command) else act for act in behind)


def _behind(program: str, arguments: Sequence[str], typed: str, depth: int) -> Iterator[Act]:
    if (script := programs.script_of(program, arguments)) is not None:
        yield from _line(script, depth)
    for words in programs.found_by(program, arguments):
        yield from _command(words, typed, depth)
    words = programs.wrapped(program, arguments) or []
    while len(words) > 1 and re.match(r"\w+=", words[0]) and HOLE not in words[0]:
        yield from _assignment(words.pop(0), exported=True)
    if words:
        yield from _command(words, typed, depth)
