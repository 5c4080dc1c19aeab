"""Telling an address that a model made up, which could carry data out, from one that the run was given."""

import html
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

from sqlalchemy import func, select

from nightcrew.backends.base import backend_class
from nightcrew.backends.walls import hosts
from nightcrew.backends.walls.plan import Walls
from nightcrew.errors import UsageError
from nightcrew.policy.acts import READ, SHELL, WRITES, tokens
from nightcrew.policy.audit import audit
from nightcrew.policy.personas import Persona
from nightcrew.policy.rules import TOOLS
from nightcrew.runs import blobs, journal, records
from nightcrew.runs.entries import (
    Entry,
    FilesRead,
    GatePassed,
    ItemsTaken,
    ModelReply,
    SystemPrompt,
    ToolResult,
    UserMessage,
    every,
)
from nightcrew.runs.origins import BatchItem, JobSlot
from nightcrew.runs.session import Session
from nightcrew.runs.tables import runs
from nightcrew.runs.tools import as_text
from nightcrew.text import read_text

FETCH = "web_fetch"
LONGEST_CALL = 3600.0
# As a bare word, `notes.md` is a file, though someone could register it.
_A_FILE = re.compile(r".*\.(md|py|sh|rs|pl|pm|cc|so|ps|ml|mk|tf|ac|am|in|zip|mov|java|new|bak|txt|log)")
_PLAIN_HOST = re.compile(r"(?i)https?://([\w.-]+|\[[\da-f:]+\])(:\d+)?([/?#]|$)")
_OUTSIDE = re.compile(r"(?s)<outside_data .*?</outside_data>")  # such as a message that was forwarded
_SKILL = re.compile(r'<skill name="[^"]*" folder="([^"]+)">')


def host_of(address: str) -> str | None:
    """With its port, if that is not the usual one. None where parsers could differ, as with a user's name."""
    found = _PLAIN_HOST.match(address)
    return (found[1] + ("" if found[2] in (None, ":80", ":443") else found[2])).lower() if found else None


def is_made_up(session: Session, persona: Persona, address: str) -> bool:
    if not (host := host_of(address)):
        return bool(re.match(r"(?i)\s*https?:", address))  # anything else is refused by the tool
    name, port = hosts.split(host)
    port = port or (443 if urlsplit(address).scheme == "https" else 80)
    if hosts.is_named(name, port, Walls.of(session.spec).hosts):
        return False
    evidence = _Evidence(session)
    if not evidence.has_read() or any(_names(text, host) for text in (persona.prompt.system, *evidence.users_words())):
        return False
    return not evidence.holds(urldefrag(address).url)


def _names(text: str, host: str) -> bool:
    name, port = hosts.split(host.removeprefix("www."))
    before = r"(://(www\.)?|www\.)" if _A_FILE.fullmatch(name) or "." not in name else r"(?<![\w.@-])(www\.)?"
    after = rf"(:{port}\b|(?!:\d))" if port else ""
    return bool(re.search(rf"(?i){before}\[?{re.escape(name)}\]?(?![\w@-]|\.\w){after}", text))


def _stands_in(text: str, address: str) -> bool:
    """Whole: a part of an address could carry a message in its length."""
    pattern = rf"{re.escape(unquote(address).rstrip('/'))}/?(?=[.,;:!?*]*($|[\s\"'`<>)\]|\\#]))"
    return any(re.search(pattern, unquote(each)) for each in (text, html.unescape(text).replace("\\/", "/")))


class _Evidence:
    """What a run and the other agents of its tree have been told, have read and have written."""

    def __init__(self, session: Session) -> None:
        self._session, self._home = session, session.home
        self._root = records.get(self._home, session.run.root)
        self._workdir = backend_class(session.spec).local_workdir(self._home, session.spec)
        others = select(runs.c.id).where(runs.c.root == self._root.id, runs.c.id != session.run.id)
        self._journals = {run_id: journal.read(self._home, run_id) for run_id in self._home.db.values(others)}
        self._journals[session.run.id] = session.journal.entries

    def has_read(self) -> bool:
        """Whether the model had seen anything but the user's own words when it asked."""
        spec, entries = self._session.run.spec, self._session.journal.entries
        messages, guide = every(UserMessage, entries), self._workdir and self._workdir / "AGENTS.md"
        attached = [part for message in messages for part in message.attached]
        return (
            len(every(ModelReply, entries)) != 1
            or [message.text for message in messages] != [spec.users_words]
            or bool(_OUTSIDE.search(spec.users_words))
            or not all(isinstance(part, str) and part.startswith("[It is ") for part in attached)
            or any("# MEMORY.md" in system.text for system in every(SystemPrompt, entries))
            or bool(guide and guide.exists() and not self._untouched(guide))
        )

    def users_words(self) -> Iterator[str]:
        messages = every(UserMessage, self._journals[self._root.id])
        yield from (_OUTSIDE.sub("", text) for text in self._sent())
        results = [result for entries in self._journals.values() for result in every(ToolResult, entries)]
        yield from (result.text for result in results if result.name == "ask_human" and not result.error)
        skills = [result.text for result in results if result.name == "skill_read"]
        skills += [part for first in messages[:1] for part in first.attached if isinstance(part, str)]
        files = [Path(found[1], "SKILL.md") for found in map(_SKILL.match, skills) if found]
        yield from map(self._text, [*files, *([self._workdir / "AGENTS.md"] if self._workdir else [])])

    def _sent(self) -> list[str]:
        later = every(UserMessage, self._journals[self._root.id])[1:]
        return [self._root.spec.users_words, *(one.text for one in later if not (one.repair or one.job or one.turn))]

    def holds(self, address: str) -> bool:
        """Whether it stood in something that was read, before any model had written it."""
        if any(_stands_in(text, address) for text in self._brought()):
            return True
        bare, written = unquote(address).partition("://")[2].rstrip("/"), False
        calls: dict[tuple[str, str], tuple[str, dict[str, object]]] = {}
        sources: dict[str, tuple[str, dict[str, object]]] = {}  # the call behind each text that was cut
        for run_id, entry in sorted(self._entries(), key=lambda pair: pair[1].at):
            if isinstance(entry, ModelReply):
                written |= bare in unquote(unquote(as_text([call.args for call in entry.calls])))
                calls |= {(run_id, c.key): (c.name, c.args) for c in entry.calls if isinstance(c.args, dict)}
                passed = [c.args.get("context_files") for c in entry.calls if isinstance(c.args, dict)]
                files = [file for listed in passed if isinstance(listed, list) for file in listed]
                if not written and self._in_files(files, address):
                    return True
            elif isinstance(entry, ToolResult) and not entry.error and (call := calls.get((run_id, entry.key))):
                if call[0] == FETCH and call[1].get("url") == address:
                    return True  # to fetch it again says nothing new
                name, args = sources.get(str(call[1].get("id")), call) if call[0] == "output_read" else call
                for cut in re.findall(r'output_read\(id="(\w+)"', entry.text):
                    sources.setdefault(cut, (name, args))
                texts = (entry.text, *(blobs.as_text(self._home, part) for part in entry.attached))
                if (
                    not written
                    and any(_stands_in(text, address) for text in texts)
                    and self._vouches(name, args, address)
                ):
                    return True
        return False

    def _entries(self) -> Iterator[tuple[str, Entry]]:
        return ((run_id, entry) for run_id, entries in self._journals.items() for entry in entries)

    def _brought(self) -> Iterator[str]:
        """What came with the task from outside. A job's last output, or another job's, is a model's writing."""
        spec, entries = self._root.spec, self._journals[self._root.id]
        yield from self._sent()
        if isinstance(spec.origin, JobSlot) and spec.origin.source:
            yield spec.origin.input or ""
        if isinstance(spec.origin, BatchItem) and not spec.creator:
            yield spec.prompt
        yield from (blobs.as_text(self._home, gate.output) for gate in every(GatePassed, entries))
        yield from (link for taken in every(ItemsTaken, entries) for link in taken.links)
        yield from (blobs.as_text(self._home, part) for sent in every(FilesRead, entries) for part in sent.attached)
        passed_on = isinstance(spec.origin, JobSlot) and spec.origin.files
        if not passed_on and all(self._untouched(spec.local_path(name)) for name in spec.context):
            parts = [
                blobs.as_text(self._home, part) for first in every(UserMessage, entries)[:1] for part in first.attached
            ]
            yield from (text for text in parts if text.startswith("<file "))

    def _vouches(self, tool: str, args: dict[str, object], address: str) -> bool:
        if tool == READ and not self._workdir:  # another machine's file, whose times are not known here
            called = {entry.name for _, entry in self._entries() if isinstance(entry, ToolResult)}
            return called.isdisjoint((SHELL, *WRITES))
        if tool == READ and self._session.spec.rehearse:  # it may have read a copy, which it could change
            return self._in_files([args.get("path")], address)
        if tool == READ and self._workdir:
            return self._untouched(self._workdir / os.path.expanduser(str(args.get("path"))))  # noqa: PTH111
        if tool == SHELL:
            return self._in_files(tokens(str(args.get("command"))), address)
        if tool == "skill_read":
            return self._untouched(self._home.path / "skills" / str(args.get("name")))
        return tool in (FETCH, "web_search") or tool not in TOOLS

    def _in_files(self, names: Sequence[object], address: str) -> bool:
        files = (self._workdir / os.path.expanduser(str(name)) for name in names if self._workdir)  # noqa: PTH111
        return any(_stands_in(self._text(file), address) for file in files)

    def _text(self, path: Path) -> str:
        with suppress(UsageError, OSError, ValueError):
            return read_text(path) if path.is_file() and self._untouched(path) else ""
        return ""

    def _untouched(self, path: Path) -> bool:
        """Whether it last changed while no run of this home was writing files or running commands."""
        try:
            changes = {path.stat().st_ctime, path.lstat().st_ctime}
        except (OSError, ValueError):
            return False
        return not any(map(self._was_at_work, changes))

    def _was_at_work(self, moment: float) -> bool:
        alive = (runs.c.created_at <= moment, func.coalesce(runs.c.finished_at, moment) >= moment)
        near = audit.c.timestamp.between(moment - LONGEST_CALL, moment + LONGEST_CALL)
        ran = (audit.c.tool.in_((SHELL, *WRITES)), audit.c.outcome.in_(("executed", "failed", "unknown")), near)
        calls = select(audit.c.id).where(audit.c.run_id.in_(select(runs.c.id).where(*alive)), *ran)
        return self._home.db.value(calls.limit(1)) is not None
