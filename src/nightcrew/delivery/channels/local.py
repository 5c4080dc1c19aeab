"""Routes that end on this machine."""

import fcntl
import mmap
import os
from pathlib import Path
from urllib.parse import quote

from nightcrew.delivery.channels import Message, Part, RetryError
from nightcrew.delivery.routes import Route
from nightcrew.documents import SIZE_LIMIT
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.memory.store import Memory
from nightcrew.runs import blobs
from nightcrew.runs.attachments import tagged
from nightcrew.units import format_time


class FileChannel:
    repeatable = True
    file_limit = SIZE_LIMIT

    def __init__(self, home: Home, route: Route) -> None:
        self._home, self._path = home, Path(route.address)

    def split(self, message: Message) -> list[Part]:
        when = format_time(message.at, self._home.zone)
        # The agent chose the names, so as they are they could replace a file of the user's, or last week's.
        files = {tagged(file.name, message.id[:8]): vars(file) for file in message.files}
        links = "\n".join(f"- [{name}]({quote(name)})" for name in files)
        text = "\n\n".join(filter(None, [message.text, links]))
        return [{"entry": f"## {message.title} · {when} · {message.id[:8]}\n\n{text}\n\n", "files": files}]

    async def send(self, part: Part, *, again: bool) -> None:
        entry = part["entry"].encode()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for name, stored in part.get("files", {}).items():
                blobs.save(self._home, blobs.Blob(**stored), self._path.with_name(name))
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
