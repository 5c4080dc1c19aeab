"""The Backend seam. A backend only executes programs; `shell` builds every tool on that, so all backends agree."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.entries import BackendUsed, every
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec

OUTPUT_LIMIT = 16_000
# Colours and cursor moves, titles and links, and character sets (ECMA-48).
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])")


class BackendError(Failed):
    """The place itself cannot be reached or started. A command that merely fails is no error."""

    def __init__(self, message: str) -> None:
        super().__init__("backend", message)

    def __str__(self) -> str:
        return str(self.error)


class SeveredError(BackendError):
    """One command was cut off, and its outcome is unknown. The place works again."""


class Output:
    """The head and the tail of a stream, bounded while it is read. As text it is plain, without terminal codes."""

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._half = limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0
        self.hash = hashlib.sha256()  # of the whole stream

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        self.hash.update(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - self._half) :]
        del self._tail[: -self._half]

    @property
    def cut(self) -> int:
        return self.size - len(self._head) - len(self._tail)

    def __bytes__(self) -> bytes:
        gap = f"\n[… {self.cut:,} bytes left out …]\n".encode() if self.cut else b""
        return bytes(self._head + gap + self._tail)

    def __str__(self) -> str:
        return _TERMINAL_CODES.sub("", bytes(self).decode(errors="replace"))


@dataclass(frozen=True)
class Completed:
    exit_code: int | None  # None if it was killed at its time limit
    stdout: Output
    stderr: Output


@dataclass(frozen=True)
class Tenant:
    """The run that a backend serves. One that is swept, or only tried out, has no session."""

    home: Home
    spec: RunSpec
    run_id: str
    session: Session | None = None

    @property
    def name(self) -> str:
        """For what it leaves on an engine or a host that other homes use too, whose runs may have the same ids."""
        owner = self.home.config.database_url or str(self.home.path)
        return f"nightcrew-{self.run_id}-{hashlib.sha256(os.fsencode(owner)).hexdigest()[:6]}"

    def folder(self, kind: str) -> Path:
        """It exists from before a sandbox starts until that is removed, so a sweep knows where to look."""
        return self.home.path / "places" / f"{self.run_id}.{kind}"

    def has_used(self, kind: str, *, this_turn: bool = False) -> bool:
        if self.session is None:
            return False
        entries = self.session.journal.turn() if this_turn else self.session.journal.entries
        return any(used.backend == kind for used in every(BackendUsed, entries))

    def note_use(self, kind: str) -> None:
        if self.session and not self.has_used(kind, this_turn=True):
            self.session.journal.write(BackendUsed(f"Commands run on {kind}.", kind))

    def tell(self, text: str) -> None:
        """People read it in the journal, and the model with its next result."""
        if self.session:
            self.session.journal.note(text)
            self.session.remarks.append(text)


class Backend(Protocol):
    """One run's place to work. Making one is free: it starts at first use, and finds what an earlier worker left.

    Programs start in the workdir, without the home's secrets, and with NIGHTCREW_RUN set to the run's id and
    NIGHTCREW_SCRATCH to a folder that they may create and that lasts as long as the run.
    """

    def __init__(self, tenant: Tenant) -> None: ...

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        """Raises UsageError if the spec or the settings cannot work."""

    @classmethod
    def local_workdir(cls, home: Home, spec: RunSpec) -> Path | None:
        """The folder of this machine that commands start in, if they start in one."""

    async def check(self) -> str:
        """What it would use, found without starting or paying for anything. Raises with the fix if that is missing."""

    async def execute(
        self, argv: Sequence[str], *, tag: str, timeout: float, stdin: bytes = b"", limit: int = OUTPUT_LIMIT
    ) -> Completed:
        """Return when the program exits, whatever children it leaves. A time-out or a cancel kills it with them.

        Raises BackendError.
        """

    async def kill(self, tag: str) -> None:
        """End what is left of the program with this tag, though an earlier worker started it."""

    async def close(self, *, final: bool) -> None:
        """Let go of what this process holds. If `final`, also end and remove all that the run left."""


_BUILT_IN = ("local", "sandbox", "docker", "ssh", "singularity", "daytona", "modal", "auto")
BACKENDS = Registry[type[Backend]](
    "backend", {kind: f"nightcrew.backends.{kind}:{kind.title()}Backend" for kind in _BUILT_IN}
)


def backend_class(spec: RunSpec) -> type[Backend]:
    return BACKENDS.load(str(spec.backend).partition(":")[0])


def backend_of(session: Session) -> Backend:
    session.slow_to_end = True
    tenant = Tenant(session.home, session.spec, session.run.id, session)
    return session.keep(Backend, lambda: backend_class(session.spec)(tenant))
