"""The files of a message: which a channel gets, and their bytes, which are never all in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nightcrew.delivery.channels import Channel, Message, Part
from nightcrew.errors import NightcrewError
from nightcrew.home import Home
from nightcrew.runs import blobs
from nightcrew.runs.blobs import Blob


class FileRefusedError(NightcrewError):
    """The service will not take this file, so a line that says where to get it goes in its place."""


def within_limit(message: Message, channel: Channel) -> Message:
    """With the files that the channel takes, and a line that says where to get the others."""
    limit = getattr(channel, "file_limit", -1)
    if not (left := [file for file in message.files if file.size > limit]):
        return message
    text = f"{message.text}\n\n{where_to_get(left, message.facts.get('run_id'))}".lstrip()
    return replace(message, text=text, files=[file for file in message.files if file not in left])


def where_to_get(files: list[Blob], run_id: str | None) -> str:
    names = ", ".join(f"`{file.name}` ({file.size:,} bytes)" for file in files)
    return f"Could not be sent here: {names}. Get it with `nightcrew runs files {run_id} --to .`"


def file_parts(message: Message) -> list[Part]:
    """A part for each file, so that each is sent once whatever becomes of the others."""
    return [{"file": vars(file)} for file in message.files]


@contextmanager
def on_disk(home: Home, file: Blob) -> Iterator[Path]:
    with TemporaryDirectory(prefix="nightcrew-") as folder:
        blobs.save(home, file, path := Path(folder, file.name))
        yield path
