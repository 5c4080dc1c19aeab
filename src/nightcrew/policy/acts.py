"""The things that a call does, each of which is judged on its own, and how a rule matches them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase

from nightcrew.policy.rules import Rule

HOLE = "\0"  # stands for text that is known only when a shell line runs
MANY = HOLE * 2  # the same, where it may become several words
SHELL, READ, WRITES = "shell_exec", "read_file", ("write_file", "edit_file")
_WILDCARD = re.compile(r"[*?\[]")
_MOST_OPTIONS = 40


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


@dataclass
class Act:
    """A rule that allows must match for certain. One that restricts is also heard when it may match."""

    tool: str
    subject: str
    changes: bool
    opaque: bool = False  # it runs commands that cannot be read
    typed: str = ""  # its text in a shell line

    def allowed_by(self, rule: Rule) -> bool:
        return rule.names(self.tool) and (rule.glob is None or fnmatchcase(self.subject, rule.glob))

    def caught_by(self, rule: Rule) -> Match:
        return Match.YES if Act.allowed_by(self, rule) else Match.NO


@dataclass
class Command(Act):
    words: Sequence[str] = ()  # none, if it could not be read

    def allowed_by(self, rule: Rule) -> bool:
        return rule.names(SHELL) and (rule.glob is None or (bool(self.words) and _fits(self.subject, rule.glob)))

    def caught_by(self, rule: Rule) -> Match:
        if not rule.names(SHELL):
            return Match.NO
        if rule.glob is None or _fits(self.subject, rule.glob):
            return Match.YES
        glob = " ".join(rule.glob.split())
        readings = list(_readings(self.words))
        if any(_fits(reading, glob) for reading in readings):
            return Match.YES
        unsure = any(_may_become(reading, glob) for reading in readings)
        return Match.MAYBE if unsure or (self.changes and _mentions(self.subject, glob)) else Match.NO


def _fits(text: str, glob: str) -> bool:
    return fnmatchcase(text, glob) or fnmatchcase(text + " ", glob)


def _readings(words: Sequence[str]) -> Iterator[str]:
    """The command without its program's folder, and without more and more of the options before a subcommand."""
    for at in range(1, min(len(words), _MOST_OPTIONS) + 1):
        yield " ".join([posixpath.basename(words[0]), *words[at:]])
        if at < len(words) and not words[at].startswith("-") and not words[at - 1].startswith("-"):
            return


def _may_become(text: str, glob: str) -> bool:
    known, hole, _ = text.partition(HOLE)
    fixed = _WILDCARD.split(glob)[0]
    return bool(hole) and (fixed.startswith(known) or known.startswith(fixed) or glob.startswith(known.rstrip()))


def tokens(text: str) -> list[str]:
    return re.findall(r"[^\s'\"`;|&()<>\[\],=!]+", text)


def _mentions(text: str, glob: str) -> bool:
    """Whether the rule's words stand among a command's arguments, as they do behind a wrapper that we do not know."""
    words, (program, *wanted) = tokens(text), glob.split()
    wanted = [pattern for pattern in wanted if pattern != "*"]
    starts = (at for at, word in enumerate(words) if fnmatchcase(posixpath.basename(word), program))
    for at in starts if not program.startswith("*") else ():
        for reading in _readings(words[at : at + 5 * _MOST_OPTIONS]):
            rest = reading.split()[1:]
            if wanted and wanted[0][0] != "-" and not any(_is_like(word, wanted[0]) for word in rest[:1]):
                continue
            if all(any(_is_like(word, pattern) for word in rest) for pattern in wanted):
                return True
    return False


def _is_like(word: str, pattern: str) -> bool:
    return HOLE in word or fnmatchcase(word, pattern)


@dataclass
class FileUse(Act):
    """A read or a write of the file `subject`, by a file tool or in a shell line."""

    in_shell: bool = False
    operand: bool = False  # an argument of a read-only command, which may be no file at all
    unsure: bool = False  # which file it is cannot be known before the line runs
    real: Mapping[str, str] = field(default_factory=dict)  # this path, "." and the rules' folders, links followed

    def covered_by(self, rule: Rule) -> bool:
        return rule.names(self.tool)

    def allowed_by(self, rule: Rule) -> bool:
        if self._as_redirect(rule) and (rule.glob is None or not self.unsure):
            return True
        if not self.covered_by(rule) or rule.glob is None:
            return self.covered_by(rule)
        below = None if self.unsure else self._below(rule.glob, self.real.get(self.subject))
        spelt = [part for part in rule.glob.split("/") if _is_hidden(part)]
        hidden = filter(_is_hidden, (below or "").split("/"))
        return below is not None and all(any(fnmatchcase(part, name) for name in spelt) for part in hidden)

    def caught_by(self, rule: Rule) -> Match:
        if self._as_redirect(rule):
            return Match.YES
        if not (rule.names(*WRITES) if self.changes else rule.names(READ)):
            return Match.NO
        if rule.glob is None:
            return Match.YES if self.in_shell or self.covered_by(rule) else Match.NO
        real = self.real.get(self.subject)
        spelt = posixpath.normpath(posixpath.join(self.real.get(".", ""), self.subject))
        for path in filter(None, (real, spelt)):
            tails = [path, *(path.split("/", depth)[-1] for depth in range(1, path.count("/") + 1))]
            if self._below(rule.glob, path) is not None or any(fnmatchcase(tail, rule.glob) for tail in tails):
                return Match.YES
        return Match.MAYBE if self.unsure or real is None else Match.NO

    def _as_redirect(self, rule: Rule) -> bool:
        if not (self.in_shell and self.changes and rule.names(SHELL)):
            return False
        return rule.glob is None or (rule.glob[0] == ">" and fnmatchcase(self.subject, rule.glob.lstrip("> ")))

    def _below(self, glob: str, path: str | None) -> str | None:
        """The part of the path that the glob's wildcards match, if they do."""
        fixed, pattern = split_glob(glob)
        if path is None or (folder := self.real.get(fixed)) is None:
            return None
        if path == folder:
            return "" if pattern in ("", "*", "**") else None
        below = path.removeprefix(folder.rstrip("/") + "/")
        return below if below != path and fnmatchcase(below, pattern.replace("**/", "*")) else None


def _is_hidden(name: str) -> bool:
    """A file named HEAD can make its folder a repository, whose `config` names programs that `git status` runs."""
    return name.startswith(".") or name.upper() == "HEAD"


def split_glob(glob: str) -> tuple[str, str]:
    """The path that a glob starts from, and the pattern below it."""
    if not (wildcard := _WILDCARD.search(glob)):
        return glob, ""
    cut = glob.rfind("/", 0, wildcard.start()) + 1
    return glob[:cut] or ".", glob[cut:]
