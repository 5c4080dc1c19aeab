"""The Source seam. A source only lists items: what a job has seen, and when it runs, is not its concern."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightcrew.backends.base import Backend
from nightcrew.errors import UsageError
from nightcrew.home import Home
from nightcrew.registry import Registry
from nightcrew.runs.spec import RunSpec


@dataclass(frozen=True)
class Item:
    key: str  # the same whenever this item is listed
    text: str  # its first line names it for people
    files: Sequence[tuple[str, bytes]] = ()  # each with its name


@dataclass(frozen=True)
class Watch:
    """One job's use of a source."""

    home: Home
    address: str  # what follows the colon
    spec: RunSpec
    job_id: str
    outputs: Sequence[Path]  # the files that the job's results and alerts go to


@dataclass
class Look:
    """One reading of a source."""

    cursor: dict[str, Any]  # the source's own notes, as JSON. Its changes are saved once all the items are
    wants: Callable[[str], bool]  # if not, the item with this key need be neither read nor yielded
    passed_over: list[str] = field(default_factory=list)  # keys that are never to be wanted again
    again_in: float | None = None  # seconds until something that is still arriving may be whole


class Source(ABC):
    every = 900.0  # seconds between looks, for a job with no schedule
    local = False  # in a cluster, only the job's own machine can read it
    backend: Backend | None = None  # a rehearsal lends its own, so that a command runs inside its walls

    def __init__(self, watch: Watch) -> None:
        """Raises UsageError if the address cannot work."""
        self.watch = watch

    @abstractmethod
    def items(self, look: Look) -> AsyncIterator[Item]:
        """The oldest first. Raises NightcrewError if the source is down. Runs in the daemon, so it must not block."""

    async def listen(self, changed: Callable[[], None]) -> None:
        """Call `changed` once it listens, and whenever a look may find more. If it raises, it is called again."""
        await asyncio.Future()


_BUILT_IN = ("feed", "files", "mail", "lines")
SOURCES = Registry[type[Source]](
    "source", {kind: f"nightcrew.jobs.sources.{kind}:{kind.title()}" for kind in _BUILT_IN}
)


def parse_source(text: str) -> tuple[type[Source], str]:
    kind, colon, address = text.partition(":")
    if not colon or kind in ("http", "https") or (kind in _BUILT_IN and not address.strip()):
        raise UsageError(f"'{text}' is no source. Write feed:URL, files:GLOB, mail:CHANNEL[:FOLDER] or lines:COMMAND.")
    return SOURCES.load(kind), address.strip()
