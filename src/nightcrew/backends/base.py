"""The Backend seam. A backend only executes programs; `shell` builds every tool on that, so all backends agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.outcome import Failed
from nightcrew.runs.session import Session
from nightcrew.runs.spec import RunSpec

OUTPUT_LIMIT = 16_000


class BackendError(Failed):
    """The place itself cannot be reached or started. A command that merely fails is no error."""

    def __init__(self, message: str) -> None:
        super().__init__("backend", message)


class Output:
    """The head and the tail of a stream, bounded while it is read."""

    def __init__(self, limit: int = OUTPUT_LIMIT) -> None:
        self._half = limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0

    def feed(self, data: bytes) -> None:
        self.size += len(data)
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
        return bytes(self).decode(errors="replace")


@dataclass(frozen=True)
class Completed:
    exit_code: int | None  # None if it was killed at its time limit
    stdout: Output
    stderr: Output


class Backend(Protocol):
    """One run's place to work. Making one is free: it starts at first use, and finds what an earlier worker left.

    Programs start in the workdir, without the home's secrets, and with NIGHTCREW_RUN set to the run's id and
    NIGHTCREW_SCRATCH to a folder that they may create and that lasts as long as the run.
    """

    def __init__(self, session: Session, spec: RunSpec) -> None: ...

    @classmethod
    def admit(cls, home: Home, spec: RunSpec) -> RunSpec:
        """Raises UsageError if the spec or the settings cannot work."""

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


BACKENDS = Registry[type[Backend]]("backend", {"local": "nightcrew.backends.local:LocalBackend"})


def backend_class(spec: RunSpec) -> type[Backend]:
    return BACKENDS.load(str(spec.backend).partition(":")[0])


def backend_of(session: Session) -> Backend:
    return session.keep(Backend, lambda: backend_class(session.spec)(session, session.spec))
