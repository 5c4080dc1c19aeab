"""Routes that end on this machine."""

import fcntl
import mmap
import os
from pathlib import Path

from nightcrew.delivery.channels import Message, Part, RetryError
from nightcrew.delivery.routes import Route
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.memory.store import Memory
from nightcrew.units import format_time


class FileChannel:
    repeatable = True

    def __init__(self, home: Home, route: Route) -> None:
        self._home, self._path = home, Path(route.address)

    def split(self, message: Message) -> list[Part]:
        when = format_time(message.at, self._home.zone)
        return [{"entry": f"## {message.title} · {when} · {message.id[:8]}\n\n{message.text}\n\n"}]

    async def send(self, part: Part, *, again: bool) -> None:
        entry = part["entry"].encode()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if size := os.fstat(file.fileno()).st_size:
                    with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as written:
                        if again and written.rfind(entry) >= 0:
                            return
                        entry = entry if written[-1:] == b"\n" else b"\n" + entry
                file.write(entry)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            lasting = isinstance(
                error, PermissionError | IsADirectoryError | NotADirectoryError | FileExistsError | FileNotFoundError
            )
            raise (NightcrewError if lasting else RetryError)(f"Cannot write {self._path}: {error.strerror}.") from None


class MemoryChannel:
    repeatable = True

    def __init__(self, home: Home, route: Route) -> None:
        self._home = home

    def split(self, message: Message) -> list[Part]:
        return [{"namespace": message.facts.get("memory"), "title": message.title, "text": message.text}]

    async def send(self, part: Part, *, again: bool) -> None:
        Memory(self._home, part["namespace"]).set_section(part["title"], part["text"], f"result of {part['title']}")
