"""The files of a message."""

from dataclasses import replace

from nightcrew.delivery.channels import Channel, Message
from nightcrew.runs.blobs import Blob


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
